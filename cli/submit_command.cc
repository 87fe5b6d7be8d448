#include <map>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "base/file.h"
#include "cli/farm_commands.h"
#include "cli/farm_flags.h"
#include "client/batch_file.h"
#include "client/submission.h"
#include "reports/farm_report.h"

namespace hlofarm {
namespace {

namespace fs = std::filesystem;

// A setting that is empty or zero was not given, and leaves the batch file's in force.
struct SubmitFlags {
  std::vector<std::string> inputs;
  RequestFlags request;
  std::string name;
  std::string priority;
  bool dry_run = false;
  FarmFlags farm;
};

bool IsBatchFile(const std::string& path) {
  return absl::EndsWithIgnoreCase(path, ".yaml") || absl::EndsWithIgnoreCase(path, ".yml");
}

constexpr std::string RequestFlags::* kTextSettings[] = {&RequestFlags::target,         &RequestFlags::tune,
                                                         &RequestFlags::lock,           &RequestFlags::prefer,
                                                         &RequestFlags::library_fusion, &RequestFlags::matmul_precision,
                                                         &RequestFlags::triton};

void Override(const SubmitFlags& flags, BatchFile& file) {
  for (const auto setting : kTextSettings) {
    if (!(flags.request.*setting).empty()) file.request.*setting = flags.request.*setting;
  }
  if (flags.request.deadline_seconds > 0) file.request.deadline_seconds = flags.request.deadline_seconds;
  if (flags.request.locked) file.request.locked = true;
  if (!flags.request.target.empty() || file.targets.empty()) file.targets = {{file.request.target}};
  if (!flags.name.empty()) file.name = flags.name;
  if (!flags.priority.empty()) file.priority = PriorityNamed(flags.priority);
}

absl::StatusOr<std::vector<std::string>> LoadBatchFile(const fs::path& path, const Compiler& compiler,
                                                       BatchFile& file) {
  HF_ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxBatchFileBytes));
  HF_ASSIGN_OR_RETURN(file, ParseBatchFile(text, compiler.backend_names()));
  if (file.name.empty()) file.name = path.stem();
  if (!file.request.lock.empty()) file.request.lock = path.parent_path() / file.request.lock;
  return ExpandModels(file.models, path.parent_path());
}

absl::Status AddModels(const std::vector<std::string>& paths, BatchSpec& spec) {
  std::map<std::string, std::string> path_by_stem;
  for (const std::string& path : paths) {
    const BatchModel& model = spec.models.emplace_back(path, StemOf(path));
    if (const auto [other, is_new] = path_by_stem.emplace(model.stem, path); !is_new) {
      return Invalid(other->second, " and ", path, " would both be fetched as ", model.stem,
                     ".hfx; rename one, or submit them apart");
    }
  }
  return absl::OkStatus();
}

ExitStatus Send(const SubmitFlags& flags, const Compiler& compiler, Submission& submission) {
  return WithFarm(flags.farm, compiler, [&](Session& session) {
    if (flags.dry_run) {
      const auto status = session.CallFor<BatchStatus>(SubmitBatch{submission.spec(), /*dry_run=*/true});
      if (!status.ok()) return FailOnFarm(flags.farm, "hlofarm", status.status());
      Print(FormatDryRun(*status, flags.farm.json));
      return status->failed == 0 ? ExitStatus::kDone : ExitStatus::kFailed;
    }
    if (const absl::Status sent = submission.Send(session); !sent.ok()) return FailOnFarm(flags.farm, "hlofarm", sent);
    const std::string& id = submission.spec().id;
    Print(flags.farm.json ? Cat(R"({"id":")", id, "\"}\n") : id + "\n");
    return ExitStatus::kDone;
  });
}

ExitStatus RunSubmit(const SubmitFlags& flags, const Compiler& compiler) {
  const bool has_file = std::ranges::any_of(flags.inputs, IsBatchFile);
  if (has_file && flags.inputs.size() > 1) {
    return Fail("hlofarm", Invalid("name either models or one batch file"), ExitStatus::kUsage);
  }
  // What is wrong in a file is bad input; on the command line it is wrong usage.
  const auto refuse = [&](const absl::Status& error, bool is_in_file) {
    if (is_in_file) return Fail(flags.inputs.front(), error);
    return Fail("hlofarm", error, absl::IsInvalidArgument(error) ? ExitStatus::kUsage : ExitStatus::kFailed);
  };
  BatchFile file;
  const absl::StatusOr<std::vector<std::string>> paths =
      has_file ? LoadBatchFile(flags.inputs.front(), compiler, file) : flags.inputs;
  if (!paths.ok()) return refuse(paths.status(), has_file);
  Override(flags, file);

  BatchSpec spec{absl::StrFormat("%016x", RandomNumber()), file.name, file.priority};
  if (const absl::Status added = AddModels(*paths, spec); !added.ok()) return refuse(added, has_file);
  std::set<std::string> seen;
  for (const auto& [target, position] : file.targets) {
    file.request.target = target;
    absl::StatusOr<CompileRequest> request = RequestOf(file.request, compiler);
    if (!seen.insert(target).second) request = Invalid("the target ", target, " appears twice");
    if (!request.ok()) return refuse(At(position, request.status()), position.line > 0);
    spec.targets.push_back({target, *std::move(request)});
  }
  if (const absl::Status valid = CheckBatch(spec); !valid.ok()) return refuse(valid, has_file);
  const auto choices = ChoicesOf(file.request);
  if (!choices.ok()) return Fail(file.request.lock, choices.status());
  for (BatchTarget& target : spec.targets) target.request.tuning.choices = *choices;

  Submission submission(std::move(spec));
  size_t unread = 0;
  for (const BatchModel& model : submission.spec().models) {
    if (model.error.empty()) continue;
    Fail(model.path, Invalid(model.error));
    ++unread;
  }
  return unread == paths->size() ? ExitStatus::kFailed : Send(flags, compiler, submission);
}

}  // namespace

Command SubmitCommand(const Compiler& compiler) {
  auto flags = std::make_shared<SubmitFlags>();
  std::vector<Flag> list = {
      {"MODEL", &flags->inputs, "HLO or StableHLO text, or one batch file that ends in .yaml", "", /*required=*/true},
      {"--name", &flags->name, "What to call the batch", "TEXT"},
      {.names = "--priority",
       .value = &flags->priority,
       .help = "Higher goes first (default: normal)",
       .placeholder = "LEVEL",
       .choices = PriorityNames()},
      {"--dry-run", &flags->dry_run, "Say which artifacts are cached, and submit nothing"}};
  std::ranges::move(DeclareFlags(flags->request, compiler), std::back_inserter(list));
  std::ranges::move(DeclareFlags(flags->farm), std::back_inserter(list));
  for (Flag& flag : list) {
    if (flag.names == "--deadline")
      flag.help = "Stop tuning this long after the submission, and leave the rest untuned";
    if (flag.names == "--lock") flag.help = "Use the tuning choices in this file; `fetch --lock` writes new ones";
  }
  for (const auto setting : kTextSettings) (flags->request.*setting).clear();
  return {"submit", "Hands a batch of models to a running farm, and prints its id.", std::move(list),
          [flags, &compiler] { return RunSubmit(*flags, compiler); }};
}

}  // namespace hlofarm
