// The commands that run a farm of its own processes.
#include <climits>
#include <csignal>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/cpus.h"
#include "cli/farm_commands.h"
#include "cli/farm_flags.h"
#include "cli/signals.h"
#include "client/user_folders.h"
#include "compiler/ir/limits.h"
#include "coordinator/coordinator.h"
#include "monitoring/status_server.h"
#include "worker/job_main.h"
#include "worker/worker.h"

namespace hlofarm {
namespace {

// A coordinator whose loop stands still this long is not live.
constexpr std::chrono::seconds kLongestStall{30};
// A worker that has not heard from its coordinator for this long is not ready.
constexpr std::chrono::seconds kLongestSilence{10};

struct ServiceFlags {
  std::string address;
  std::string keys;
  std::string metrics = "127.0.0.1:0";
  std::string log_format = "text";
  std::string log_level = "info";

  Log log() const {
    return {log_format == "json" ? Log::Format::kJson : Log::Format::kText, log_level == "debug"  ? LogLevel::kDebug
                                                                            : log_level == "info" ? LogLevel::kInfo
                                                                                                  : LogLevel::kWarning};
  }
  ExitStatus Fail(std::string_view place, const absl::Status& error, ExitStatus status = ExitStatus::kFailed) const {
    if (log_format != "json") return hlofarm::Fail(place, error, status);
    log().Write(LogLevel::kError, FormatError(place, FromAbsl(error.message())));
    return status;
  }
};

int Seconds(std::chrono::milliseconds time) { return std::chrono::ceil<std::chrono::seconds>(time).count(); }

struct CoordinatorFlags : ServiceFlags {
  std::string store;
  int64_t store_limit_bytes = CoordinatorOptions().store_limit_bytes;
  int keep_days = std::chrono::ceil<std::chrono::days>(CoordinatorOptions().keep_batches).count();
  int max_queued = CoordinatorOptions().max_open_entries;
  int lease_seconds = Seconds(SchedulerOptions().lease);
  int worker_wait_seconds = Seconds(SchedulerOptions().worker_wait);
  int race_after_seconds = Seconds(SchedulerOptions().race_after);
};

struct WorkerFlags : ServiceFlags {
  int slots = 0;
  std::string name;
  std::string device = "cpu";
  int job_timeout_seconds = Seconds(JobLimits().time);
  int64_t job_memory_bytes = 0;
  int transfer_timeout_seconds = 120;
  int grace_seconds = 20;
  std::string cache;
  int64_t cache_limit_bytes = WorkerOptions().cache_limit_bytes;
};

std::vector<Flag> WithServiceFlags(ServiceFlags& flags, std::vector<Flag> own) {
  own.insert(own.end(),
             {{"--keys", &flags.keys, "The folder from `hlofarm keys init`", "DIR", /*required=*/true},
              {"--metrics", &flags.metrics,
               "Where to serve /metrics, /healthz and /readyz (default: a free port on 127.0.0.1)", "HOST:PORT"},
              {.names = "--log-format",
               .value = &flags.log_format,
               .help = "Of the lines on standard error (default: text)",
               .placeholder = "FORMAT",
               .choices = {"text", "json"}},
              {.names = "--log-level",
               .value = &flags.log_level,
               .help = "With debug, a worker logs every job (default: info)",
               .placeholder = "LEVEL",
               .choices = {"debug", "info", "warning"}}});
  return own;
}

// Never destroyed, since stopping the HTTP server would hold up the exit for 2 s.
StatusServer& ProcessStatus() {
  static auto* const status = new StatusServer;
  return *status;
}

ExitStatus RunCoordinator(const CoordinatorFlags& flags, const Compiler& compiler) {
  const Alarm stop;
  const SignalWatcher signals([&](int) { stop.Raise(); });
  auto keys = LoadCoordinatorKeys(flags.keys);
  if (!keys.ok()) return flags.Fail(flags.keys, keys.status());
  // Probes are answered while the store replays its log.
  StatusServer& status = ProcessStatus();
  const auto url = status.Serve(flags.metrics);
  if (!url.ok()) return flags.Fail(flags.metrics, url.status());
  const auto on_notice = [log = flags.log()](const std::string& notice) { log.Warn(notice); };
  auto store = Store::Open(flags.store, {.durable = true, .on_notice = on_notice});
  const absl::Status writable = store.ok() ? (*store)->PrepareToWrite() : store.status();
  if (!writable.ok()) return flags.Fail(flags.store, writable);
  Network network(Network::Reach::kAnywhere);
  const auto coordinator =
      Coordinator::Start({&network, flags.address, *std::move(keys)}, *std::move(store), status.metrics,
                         {.compiler = std::string(compiler.version()),
                          .is_lasting = true,
                          .scheduler = {.lease = std::chrono::seconds(flags.lease_seconds),
                                        .worker_wait = std::chrono::seconds(flags.worker_wait_seconds),
                                        .race_after = std::chrono::seconds(flags.race_after_seconds)},
                          .store_limit_bytes = flags.store_limit_bytes,
                          .keep_batches = std::chrono::days(flags.keep_days),
                          .max_model_bytes = kMaxModelBytes,
                          .max_open_entries = flags.max_queued,
                          .terms = {compiler.backend_names(), compiler.step_names()},
                          .log = flags.log(),
                          .on_tick = [&status] { status.live.PassFor(kLongestStall); }});
  if (!coordinator.ok()) {
    return flags.Fail(absl::IsInvalidArgument(coordinator.status()) ? flags.address : flags.store,
                      coordinator.status());
  }
  status.ready.Pass();
  flags.log().Info(Cat("coordinator at ", (*coordinator)->address(), " with metrics at ", *url));
  stop.Wait(std::chrono::milliseconds(-1));
  status.ready.Fail();
  return ExitStatus::kDone;
}

// Hides the other GPUs from this process and its children, so it must run before any thread starts.
absl::StatusOr<std::vector<Hardware>> ClaimDevice(const std::string& device, const Compiler& compiler) {
  if (device == "none") return std::vector<Hardware>{};
  size_t number = 0;
  if (device.starts_with("cuda:") && absl::SimpleAtoi(device.substr(5), &number)) {
    std::string chosen = Cat(number);
    if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) {
      const std::vector<std::string> listed = absl::StrSplit(visible, ',', absl::SkipEmpty());
      if (number >= listed.size()) return Unsupported("CUDA_VISIBLE_DEVICES does not list that many GPUs");
      chosen = listed[number];
    }
    setenv("CUDA_VISIBLE_DEVICES", chosen.c_str(), /*replace=*/1);
  } else if (device != "cpu") {
    return Invalid("--device takes cpu, cuda:N or none");
  }
  const absl::StatusOr<std::string> found = compiler.resolve_target(device == "cpu" ? "cpu" : "cuda");
  if (!found.ok()) return Unsupported(found.status().message());
  if (device == "cpu") return std::vector<Hardware>{{*found}};
  const absl::StatusOr<std::string> platform = compiler.describe_gpu_platform();
  if (!platform.ok()) return Unsupported(platform.status().message());
  return std::vector<Hardware>{{Cat(*found, ":", *platform)}};
}

std::string HostName() {
  char name[HOST_NAME_MAX + 1] = "";
  return gethostname(name, HOST_NAME_MAX) == 0 && name[0] != '\0' ? name : "worker";
}

// A worker can do without the cache that nobody asked for, and then says so.
absl::StatusOr<std::filesystem::path> ChooseCache(const std::string& flag, const Log& log) {
  if (flag == "none") return "";
  std::filesystem::path folder = flag.empty() ? CacheFolder("worker") : std::filesystem::path(flag);
  absl::Status usable = folder.empty() ? Invalid("HOME is not set") : BlobCache::Prepare(folder);
  if (usable.ok()) return folder;
  if (!flag.empty()) return usable;
  log.Warn(Cat("this worker has no cache, since ", usable.message(), "; see --cache"));
  return "";
}

ExitStatus RunWorker(const WorkerFlags& flags, const Compiler& compiler) {
  const std::string name = flags.name.empty() ? HostName() : flags.name;
  if (!IsPlainName(name))
    return flags.Fail("hlofarm", Invalid("--name must be short, without a slash"), ExitStatus::kUsage);
  const absl::StatusOr<std::vector<Hardware>> hardware = ClaimDevice(flags.device, compiler);
  if (!hardware.ok()) {
    const bool is_misspelt = absl::IsInvalidArgument(hardware.status());
    return flags.Fail(flags.device, hardware.status(), is_misspelt ? ExitStatus::kUsage : ExitStatus::kFailed);
  }
  StatusServer& status = ProcessStatus();
  const Alarm drain;
  const Alarm stop;
  const SignalWatcher signals([&](int signal) {
    if (signal != SIGTERM || drain.raised()) stop.Raise();
    drain.Raise();
    status.ready.Fail();
  });
  auto keys = LoadPeerKeys(flags.keys, Role::kWorker);
  if (!keys.ok()) return flags.Fail(flags.keys, keys.status());
  const auto cache = ChooseCache(flags.cache, flags.log());
  if (!cache.ok()) return flags.Fail(flags.cache, cache.status());
  const auto url = status.Serve(flags.metrics);
  if (!url.ok()) return flags.Fail(flags.metrics, url.status());
  Network network(Network::Reach::kAnywhere);
  const WorkerOptions options{
      .slots = flags.slots > 0 ? flags.slots : std::min(UsableCpus(), kMaxSlots),
      .name = name,
      .hardware = *hardware,
      .has_triton = compiler.find_triton().ok(),
      .limits = {std::chrono::seconds(flags.job_timeout_seconds), flags.job_memory_bytes},
      .transfer_timeout = std::chrono::seconds(flags.transfer_timeout_seconds),
      .grace = std::chrono::seconds(flags.grace_seconds),
      .cache = *cache,
      .cache_limit_bytes = flags.cache_limit_bytes,
      .log = flags.log(),
      .on_contact = [&] { drain.raised() ? status.ready.Fail() : status.ready.PassFor(kLongestSilence); }};
  const auto worker = Worker::Start({&network, flags.address, *std::move(keys), std::string(compiler.version())},
                                    status.metrics, options, drain, stop);
  if (!worker.ok()) return flags.Fail(flags.address, worker.status(), ExitStatus::kUsage);
  options.log.Info(Cat("worker of ", flags.address, " with ", options.slots, " slots and metrics at ", *url));
  const absl::Status ended = (*worker)->Wait();
  return ended.ok() ? ExitStatus::kDone : flags.Fail(flags.address, ended, ExitStatus::kUnreachable);
}

}  // namespace

Command CoordinatorCommand(const Compiler& compiler) {
  auto flags = std::make_shared<CoordinatorFlags>();
  return {
      "coordinator", "Schedules a farm's jobs and stores their results.",
      WithServiceFlags(
          *flags,
          {{"--store", &flags->store, "The folder of the store, made if it is missing", "DIR", /*required=*/true},
           {"--listen", &flags->address, "Such as tcp://127.0.0.1:7070 or ipc://PATH", "ADDRESS", /*required=*/true},
           {"--store-limit", &flags->store_limit_bytes,
            Cat("Evict past this size (default: ", flags->store_limit_bytes >> 30, "G)"), "SIZE"},
           {.names = "--keep-batches",
            .value = &flags->keep_days,
            .help = Cat("Keep a finished batch and its artifacts this long (default: ", flags->keep_days, ")"),
            .placeholder = "DAYS",
            .maximum = kMaxSeconds},
           {"--max-queued", &flags->max_queued,
            Cat("Past this many unfinished models, tell batches to retry later (default: ", flags->max_queued, ")"),
            "N"},
           SecondsFlag("--lease", flags->lease_seconds, "A worker that is silent this long loses its jobs"),
           SecondsFlag("--worker-wait", flags->worker_wait_seconds, "Jobs fail after this long with no worker"),
           SecondsFlag("--race-after", flags->race_after_seconds,
                       "Also start a job elsewhere once it has run this long, and far longer than is usual")}),
      [flags, &compiler] { return RunCoordinator(*flags, compiler); }};
}

Command WorkerCommand(const Compiler& compiler) {
  auto flags = std::make_shared<WorkerFlags>();
  return {"worker", "Runs the jobs of a coordinator.",
          WithServiceFlags(
              *flags,
              {{"--coordinator", &flags->address, "Such as tcp://127.0.0.1:7070", "ADDRESS", /*required=*/true},
               {.names = "--slots",
                .value = &flags->slots,
                .help = "Jobs to run at once (default: the CPUs)",
                .placeholder = "N",
                .maximum = kMaxSlots},
               {"--device", &flags->device, "What to time candidates on: cpu (the default), cuda:N or none", "DEVICE"},
               {"--name", &flags->name, "What `hlofarm workers` calls it (default: the host's name)", "TEXT"},
               SecondsFlag("--job-timeout", flags->job_timeout_seconds, "A job that runs this long fails"),
               {"--job-memory", &flags->job_memory_bytes, "End a job that takes more, such as 8G (default: 80% of all)",
                "SIZE"},
               SecondsFlag("--transfer-timeout", flags->transfer_timeout_seconds,
                           "Give a job back if its inputs or results stand still this long"),
               SecondsFlag("--grace", flags->grace_seconds, "After SIGTERM, let running jobs go on this long",
                           /*minimum=*/0),
               {"--cache", &flags->cache, "Keep large inputs here, or none (default: ~/.cache/hlofarm/worker)", "DIR"},
               {"--cache-limit", &flags->cache_limit_bytes,
                Cat("The size of the cache (default: ", flags->cache_limit_bytes >> 30, "G)"), "SIZE"}}),
          [flags, &compiler] { return RunWorker(*flags, compiler); }};
}

Command JobProcessCommand(const Compiler& compiler) {
  return {.name = kJobProcessCommand, .run = [&compiler] {
            const absl::Status status = ServeJobs(compiler);
            return status.ok() ? ExitStatus::kDone : Fail("hlofarm", status);
          }};
}

}  // namespace hlofarm
