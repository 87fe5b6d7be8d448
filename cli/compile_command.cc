#include <algorithm>
#include <map>

#include "base/cpus.h"
#include "base/file.h"
#include "cli/farm_commands.h"
#include "cli/farm_flags.h"
#include "cli/program_files.h"
#include "cli/request_flags.h"
#include "cli/signals.h"
#include "client/compile_batch.h"
#include "client/embedded_farm.h"
#include "client/lock_file.h"
#include "client/user_folders.h"
#include "options/hardware.h"

namespace hlofarm {
namespace {

namespace fs = std::filesystem;

// Beyond this, starting the processes costs a single model more than they save.
constexpr int kMaxDefaultWorkers = 32;
constexpr int kMaxModelsAtOnce = 64;

struct CompileFlags {
  std::vector<std::string> models;
  std::string output;
  RequestFlags request;
  bool json = false;
  bool verify_passes = false;
  std::string trace;
  std::string dump_passes;
  std::string store;
  int workers = 0;
  int job_timeout_seconds = 0;
  int64_t job_memory_bytes = 0;
  int64_t store_limit_bytes = -1;
  bool embedded_was_typed = false;
  std::string coordinator;
  bool coordinator_was_typed = false;
  std::string keys;
  int connect_timeout_seconds = 20;
};

// Afterwards the coordinator is set, or else the store. The command line beats the environment, in which a running
// farm wins.
absl::Status ChooseFarm(CompileFlags& flags) {
  if (flags.embedded_was_typed && !flags.coordinator_was_typed) flags.coordinator.clear();
  if (!flags.coordinator.empty()) {
    flags.dump_passes.clear();
    if (flags.embedded_was_typed) {
      return Invalid(
          "--store, --store-limit, --workers, --job-timeout, --job-memory and --dump-passes are for the embedded "
          "farm, not --coordinator");
    }
    return flags.keys.empty() ? Invalid("a running farm needs --keys DIR, or HLOFARM_KEYS") : absl::OkStatus();
  }
  if (flags.store.empty()) flags.store = CacheFolder("store");
  return flags.store.empty() ? Invalid("HOME is not set; name the store with --store DIR") : absl::OkStatus();
}

absl::StatusOr<std::vector<ModelTask>> ListTasks(const CompileFlags& flags, const CompileRequest& common) {
  if (flags.output == "-") return Invalid("-o names a file or a folder; for standard output, use /dev/stdout");
  std::error_code error;
  const bool several = flags.models.size() > 1;
  const bool to_folder =
      several || flags.output.empty() || flags.output.ends_with('/') || fs::is_directory(flags.output, error);
  std::vector<ModelTask> tasks;
  std::map<fs::path, std::string> model_by_artifact;
  for (const std::string& model : flags.models) {
    const fs::path artifact = to_folder ? fs::path(flags.output) / (StemOf(model) + ".hfx") : fs::path(flags.output);
    if (const auto [other, is_new] = model_by_artifact.emplace(artifact, model); !is_new) {
      return Invalid(other->second, " and ", model, " would both be written to ", artifact.string(),
                     "; rename one, or compile them apart");
    }
    if (fs::equivalent(artifact, model, error)) return Invalid("the artifact would replace the model ", model);
    CompileRequest& request = tasks.emplace_back(model, artifact, common).request;
    if (!flags.trace.empty()) HF_RETURN_IF_ERROR(CheckDistinct(flags.trace, {model, artifact, flags.request.lock}));
    request.wants_timeline = !flags.trace.empty();
    request.verify_each_pass = flags.verify_passes;
    request.dump_folder = flags.dump_passes;
    if (several && !flags.dump_passes.empty()) Append(request.dump_folder, "/", StemOf(model));
  }
  return tasks;
}

absl::Status MakeFolders(const std::vector<ModelTask>& tasks, const fs::path& lock, const fs::path& trace) {
  std::set<fs::path> folders = {tasks.front().artifact.parent_path(), lock.parent_path(), trace.parent_path()};
  for (const ModelTask& task : tasks) folders.insert(task.request.dump_folder);
  for (const fs::path& folder : folders) {
    std::error_code error;
    if (!folder.empty()) fs::create_directories(folder, error);
    if (error) return Invalid("cannot make the folder ", folder.string(), ": ", error.message());
  }
  return absl::OkStatus();
}

absl::Status CheckOwnHardware(const std::string& target, const Compiler& compiler) {
  const absl::StatusOr<std::string> own = compiler.resolve_target(IsGpu(target) ? "cuda" : "cpu");
  if (own.ok() && CanMeasure(*own, target)) return absl::OkStatus();
  return Invalid("tuning for ", ShortName(target), " needs that hardware, and this host has ",
                 own.ok() ? ShortName(*own) : "no GPU that we can use",
                 "; use --tune off, a lock file with --locked, or --coordinator with a farm that has it");
}

ExitStatus RunCompile(CompileFlags flags, const Compiler& compiler) {
  if (const absl::Status chosen = ChooseFarm(flags); !chosen.ok()) return Fail("hlofarm", chosen, ExitStatus::kUsage);
  auto request = RequestOf(flags.request, compiler);
  if (!request.ok()) {
    const bool is_misspelt = absl::IsInvalidArgument(request.status());
    return Fail("hlofarm", request.status(), is_misspelt ? ExitStatus::kUsage : ExitStatus::kFailed);
  }
  const bool asks_for_triton =
      request->triton != TritonUse::kNone || (request->prefer == "triton" && IsGpu(request->target));
  if (asks_for_triton && flags.coordinator.empty()) {
    if (const absl::Status found = compiler.find_triton().status(); !found.ok()) return Fail("hlofarm", found);
  }
  const std::string& lock = flags.request.lock;
  auto locked_choices = ChoicesOf(flags.request);
  if (!locked_choices.ok()) return Fail(lock, locked_choices.status());
  request->tuning.choices = *std::move(locked_choices);
  const auto tasks = ListTasks(flags, *request);
  if (!tasks.ok()) return Fail("hlofarm", tasks.status(), ExitStatus::kUsage);
  if (const absl::Status made = MakeFolders(*tasks, lock, flags.trace); !made.ok()) return Fail("hlofarm", made);

  CompileReport report(tasks->size(), flags.json);
  PartialFiles partial_files;
  std::optional<EmbeddedFarm> embedded;
  std::optional<Network> network;
  BatchFarm farm;
  const std::string version(compiler.version());
  if (flags.coordinator.empty()) {
    WorkerOptions worker{flags.workers > 0 ? flags.workers : std::min(UsableCpus(), kMaxDefaultWorkers)};
    if (flags.job_timeout_seconds > 0) worker.limits.time = std::chrono::seconds(flags.job_timeout_seconds);
    worker.limits.memory_bytes = flags.job_memory_bytes;
    // Only a worker with a measure job learns whether it has the hardware, so the check below comes first.
    worker.hardware = {{request->target}};
    // No other can join, so a build that finds no Triton should fail at once, and say how to install it.
    worker.has_triton = true;
    const auto check_hardware = [&](const std::string& target) { return CheckOwnHardware(target, compiler); };
    const auto on_wait = [&] {
      report.Note(Cat("waiting for another process to finish with the store ", flags.store));
    };
    CoordinatorOptions coordinator{.compiler = version, .check_hardware = check_hardware};
    if (IsGpu(request->target) && request->tuning.effort != Effort::kOff && check_hardware(request->target).ok()) {
      const absl::StatusOr<std::string> platform = compiler.describe_gpu_platform();
      if (!platform.ok()) return Fail("hlofarm", platform.status());
      coordinator.own_platform = *platform;
    }
    if (flags.store_limit_bytes >= 0) coordinator.store_limit_bytes = flags.store_limit_bytes;
    const auto on_notice = [&](const std::string& notice) { report.Note(Cat(flags.store, ": ", notice)); };
    const StoreOptions store{.on_wait = on_wait, .is_cache = true, .on_notice = on_notice};
    embedded.emplace(flags.store, store, worker, coordinator);
    farm = {flags.store, [&] { return embedded->Access(); }, std::min(2 * worker.slots + 2, kMaxModelsAtOnce)};
  } else {
    auto keys = LoadClientKeys(flags.keys, /*admin=*/false);
    if (!keys.ok()) return Fail(flags.keys, keys.status());
    FarmAccess access{&network.emplace(Network::Reach::kAnywhere), flags.coordinator, *std::move(keys), version,
                      std::chrono::seconds(flags.connect_timeout_seconds)};
    if (const absl::Status valid = CheckAddress(access.address, /*has_keys=*/true); !valid.ok()) {
      return Fail(flags.coordinator, valid, ExitStatus::kUsage);
    }
    farm = {flags.coordinator, [access] { return access; }, kMaxModelsAtOnce};
  }
  const SignalWatcher signals([&](int signal) {
    partial_files.RemoveAll();
    if (embedded) embedded->StopWorker();
    report.Close(/*summarize=*/false);
    DieOf(signal);
  });
  const auto [status, choices, timelines] = CompileBatch(*tasks, farm, report, partial_files);
  report.Close(/*summarize=*/true);
  if (!lock.empty() && !flags.request.locked && (status == ExitStatus::kDone || !choices.empty())) {
    if (const absl::Status updated = UpdateLockFile(lock, choices); !updated.ok()) return Fail(lock, updated);
  }
  if (!flags.trace.empty()) {
    if (const absl::Status saved = WriteFile(flags.trace, WriteTrace(timelines)); !saved.ok())
      return Fail(flags.trace, saved);
  }
  return std::ferror(stdout) == 0 ? status : Fail("hlofarm", Internal("cannot write to standard output"));
}

}  // namespace

Command CompileCommand(const Compiler& compiler) {
  auto flags = std::make_shared<CompileFlags>();
  std::vector<Flag> list = {
      {"MODEL", &flags->models, "HLO or StableHLO text; - is standard input", "", /*required=*/true},
      {"-o,--output", &flags->output,
       "The artifact. With several models or a final /, a folder that gets STEM.hfx for each (default: ./)", "PATH"},
      {"--json", &flags->json, "Print a line of JSON for each model"},
      {"--trace", &flags->trace, "Write a timeline of the jobs on each worker, which Perfetto opens", "FILE"},
      {"--verify-passes", &flags->verify_passes, "Check the program after each pass"},
      {.names = "--coordinator",
       .value = &flags->coordinator,
       .help = "Use the running farm at this address",
       .placeholder = "ADDRESS",
       .typed = &flags->coordinator_was_typed},
      {"--keys", &flags->keys, "The running farm's keys", "DIR"},
      SecondsFlag("--connect-timeout", flags->connect_timeout_seconds,
                  "Give up on a coordinator that is silent this long")};
  std::vector<Flag> embedded = {
      {"--dump-passes", &flags->dump_passes, "Write the program after each pass into this folder", "DIR"},
      {"--store", &flags->store, "The embedded farm's store (default: ~/.cache/hlofarm/store)", "DIR"},
      {"--store-limit", &flags->store_limit_bytes,
       Cat("The embedded farm evicts past this size (default: ", kDefaultStoreLimitBytes >> 30, "G)"), "SIZE"},
      {.names = "--workers",
       .value = &flags->workers,
       .help = "Jobs that the embedded farm runs at once (default: the CPUs)",
       .placeholder = "N",
       .maximum = kMaxSlots},
      {.names = "--job-timeout",
       .value = &flags->job_timeout_seconds,
       .help = Cat("The embedded farm fails a job that runs this long (default: ", JobLimits().time.count(), ")"),
       .placeholder = "SECONDS",
       .maximum = kMaxSeconds},
      {"--job-memory", &flags->job_memory_bytes, "The embedded farm ends a job that takes more (default: 80% of all)",
       "SIZE"}};
  for (Flag& flag : embedded) {
    flag.typed = &flags->embedded_was_typed;
    list.push_back(std::move(flag));
  }
  const std::vector<Flag> request = DeclareFlags(flags->request, compiler);
  list.insert(list.begin() + 2, request.begin(), request.end());
  return {"compile", "Compiles models into .hfx artifacts.", std::move(list),
          [flags, &compiler] { return RunCompile(*flags, compiler); }};
}

}  // namespace hlofarm
