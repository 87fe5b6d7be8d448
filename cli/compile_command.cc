#include <map>
#include <set>

#include "base/file.h"
#include "cli/commands.h"
#include "cli/flags/farm_flags.h"
#include "cli/flags/file_flags.h"
#include "cli/flags/option_flags.h"
#include "cli/signals.h"
#include "client/compile_files.h"
#include "client/files/lock_file.h"
#include "client/requests.h"
#include "reports/compile/compile_report.h"
#include "reports/compile/trace.h"
#include "storage/store.h"

namespace hlofarm::cli {
namespace {

namespace fs = std::filesystem;

struct CompileFlags : FarmFlags {
  std::vector<std::string> models;
  std::string output;
  OptionFlags options;
  options::Diagnostics diagnostics;
  std::string trace;
  // The rest is for the embedded farm.
  std::string store;
  int64_t store_limit_bytes = storage::kDefaultStoreLimitBytes;
  int workers = 0;
  int job_timeout_seconds = worker::JobLimits().time.count();
  int64_t job_memory_bytes = 0;
  bool embedded_was_typed = false;
};

// Leaves either the coordinator or the store set. The command line takes precedence over the environment, and within
// the environment a running farm does.
absl::Status ChooseFarm(CompileFlags& flags) {
  if (flags.embedded_was_typed && !flags.coordinator_was_typed) flags.coordinator.clear();
  if (flags.coordinator.empty()) {
    HF_ASSIGN_OR_RETURN(flags.store, ChooseStore(flags.store));
    return absl::OkStatus();
  }
  flags.diagnostics.dump_folder.clear();
  if (!flags.embedded_was_typed) return absl::OkStatus();
  return Invalid(
      "--store, --store-limit, --workers, --job-timeout, --job-memory and --dump-passes are for the embedded farm, "
      "and cannot be used with --coordinator");
}

absl::StatusOr<std::vector<client::ModelTask>> ListTasks(const CompileFlags& flags, protocol::CompileRequest request,
                                                         const std::string& lock_file) {
  if (flags.output == "-") return Invalid("-o names a file or a folder; for standard output, use /dev/stdout");
  request.diagnostics = flags.diagnostics;
  request.wants_timeline = !flags.trace.empty();
  std::error_code error;
  const bool several = flags.models.size() > 1;
  const bool to_folder =
      several || flags.output.empty() || flags.output.ends_with('/') || fs::is_directory(flags.output, error);
  std::vector<client::ModelTask> tasks;
  std::map<fs::path, std::string> model_by_artifact;
  for (const std::string& model : flags.models) {
    const fs::path artifact =
        to_folder ? fs::path(flags.output) / (client::ModelStem(model) + ".hfx") : fs::path(flags.output);
    if (const auto [other, is_new] = model_by_artifact.emplace(artifact, model); !is_new) {
      return Invalid(other->second, " and ", model, " would both be written to ", artifact.string(),
                     "; rename one, or compile them separately");
    }
    if (fs::equivalent(artifact, model, error)) return Invalid("the artifact would replace the model ", model);
    if (!flags.trace.empty()) HF_RETURN_IF_ERROR(CheckDistinct(flags.trace, {model, artifact, lock_file}));
    std::string& dump_folder = tasks.emplace_back(model, artifact, request).request.diagnostics.dump_folder;
    if (several && !dump_folder.empty()) Append(dump_folder, "/", client::ModelStem(model));
  }
  return tasks;
}

// Writes the lock file and the trace, and returns the command's exit status.
ExitStatus SaveOutcomes(const CompileFlags& flags, const options::UserOptions& options,
                        const std::vector<client::ModelOutcome>& outcomes) {
  ExitStatus status = ExitStatus::kDone;
  std::vector<options::Choice> choices;
  std::vector<reports::Timeline> timelines;
  for (const client::ModelOutcome& outcome : outcomes) {
    if (client::IsFarmUnreachable(outcome.compiled.status())) status = ExitStatus::kUnreachable;
    if (!outcome.compiled.ok()) {
      status = std::max(status, ExitStatus::kFailed);
      continue;
    }
    std::ranges::copy(outcome.compiled->artifact.linked.choices, std::back_inserter(choices));
    if (!flags.trace.empty()) timelines.push_back(reports::TimelineOf(outcome));
  }
  const std::string& lock_file = options.lock_file;
  if (!lock_file.empty() && !options.compile.locked && (status == ExitStatus::kDone || !choices.empty())) {
    HF_FAIL_IF_ERROR(lock_file, client::UpdateLockFile(lock_file, choices));
  }
  if (!flags.trace.empty()) HF_FAIL_IF_ERROR(flags.trace, WriteFile(flags.trace, reports::WriteTrace(timelines)));
  return status;
}

ExitStatus RunCompile(CompileFlags& flags) {
  if (const absl::Status chosen = ChooseFarm(flags); !chosen.ok()) return FailUsage(chosen);
  options::UserOptions options;
  const absl::Status parsed = flags.options.ApplyTo(options);
  auto request = parsed.ok() ? client::MakeCompileRequest(options, ProgramCompiler()) : parsed;
  if (!request.ok()) return FailUsage(request.status());
  HF_ASSIGN_OR_FAIL(request->options.choices, options.lock_file, client::ReadLockedChoices(options));
  const auto tasks = ListTasks(flags, *request, options.lock_file);
  if (!tasks.ok()) return FailUsage(tasks.status());

  const bool is_embedded = flags.coordinator.empty();
  reports::CompileReport report(tasks->size(), flags.json, is_embedded ? flags.store : flags.coordinator);
  const auto compile = [&](client::FarmConnection& farm) {
    std::set folders = {tasks->front().artifact.parent_path(), fs::path(options.lock_file).parent_path(),
                        fs::path(flags.trace).parent_path()};
    for (const client::ModelTask& task : *tasks) folders.insert(task.request.diagnostics.dump_folder);
    for (const fs::path& folder : folders) HF_FAIL_IF_ERROR("hlofarm", MakeFolder(folder));
    client::PartialFiles partial_files;
    const SignalWatcher signals([&](int signal) {
      partial_files.RemoveAll();
      farm.StopJobs();
      report.Close(/*summarize=*/false);
      DieOf(signal);
    });
    const auto outcomes = client::CompileFiles(farm, *tasks, partial_files, report.Callbacks());
    report.Close(/*summarize=*/true);
    return SaveOutcomes(flags, options, outcomes);
  };
  if (!is_embedded) return WithFarm(flags, compile);
  const auto farm = client::MakeEmbeddedFarm(
      {.store = flags.store,
       .store_limit_bytes = flags.store_limit_bytes,
       .slots = flags.workers,
       .job_limits = {.time = std::chrono::seconds(flags.job_timeout_seconds), .memory_bytes = flags.job_memory_bytes},
       .on_notice = [&](const std::string& notice) { report.ShowNote(notice); }},
      request->options, ProgramCompiler());
  return farm.ok() ? compile(**farm) : Fail("hlofarm", farm.status());
}

}  // namespace

Command CompileCommand() {
  const auto flags = std::make_shared<CompileFlags>();
  const std::vector<Flag> files = {
      {"MODEL", &flags->models, "A file of HLO or StableHLO text, or - for standard input"},
      {"-o,--output", &flags->output,
       "Write the artifact here. With several models or a final /, this folder gets STEM.hfx for each (default: ./)",
       "PATH"},
      {"--trace", &flags->trace, "Write a timeline of each worker's jobs, which Perfetto can open", "FILE"},
      {"--verify-passes", &flags->diagnostics.verify_each_pass, "Verify the program after each pass"}};
  std::vector<Flag> embedded = {
      {"--dump-passes", &flags->diagnostics.dump_folder, "Write the program after each pass into this folder", "DIR"},
      {"--store", &flags->store, "Keep the embedded farm's store here (default: ~/.cache/hlofarm/store)", "DIR"},
      SizeFlag("--store-limit", flags->store_limit_bytes, "Keep the embedded farm's store within this size"),
      WithMaximum({"--workers", &flags->workers,
                   "Run this many jobs at once on the embedded farm (default: one for each CPU)", "N"},
                  worker::kMaxSlots),
      SecondsFlag("--job-timeout", flags->job_timeout_seconds,
                  "Fail a job of the embedded farm that runs for this long"),
      {"--job-memory", &flags->job_memory_bytes,
       "End a job of the embedded farm that uses more memory (default: 80% of all)", "SIZE"}};
  for (Flag& flag : embedded) flag.typed = &flags->embedded_was_typed;
  return MakeCommand("compile", "Compiles models into .hfx artifacts.", flags, RunCompile,
                     files + flags->options.Declare() + DeclareFlags(*flags, /*is_optional=*/true) + embedded);
}

}  // namespace hlofarm::cli
