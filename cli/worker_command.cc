#include <climits>
#include <csignal>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/host.h"
#include "cli/commands.h"
#include "cli/flags/farm_flags.h"
#include "cli/signals.h"
#include "worker/blob_cache.h"
#include "worker/worker.h"

namespace hlofarm::cli {
namespace {

// The readiness probe fails if the worker has not heard from its coordinator for this long.
constexpr std::chrono::seconds kMaxSilence{10};

struct WorkerFlags : ServiceFlags {
  int slots = 0;
  std::string name;
  std::string device = "cpu";
  int job_timeout_seconds = WholeSeconds(worker::JobLimits().time);
  int64_t job_memory_bytes = 0;
  int transfer_timeout_seconds = 120;
  int grace_seconds = 20;
  std::string cache;
  int64_t cache_limit_bytes = worker::WorkerOptions().cache_limit_bytes;
};

// Hides the other GPUs from this process and its children, so it must run before any thread starts.
absl::StatusOr<std::vector<options::Hardware>> ClaimDevice(absl::string_view device) {
  if (device == "none") return std::vector<options::Hardware>{};
  const bool is_gpu = absl::ConsumePrefix(&device, "cuda:");
  size_t number = 0;
  if (is_gpu ? !absl::SimpleAtoi(device, &number) : device != "cpu")
    return Invalid("--device takes cpu, cuda:N or none");
  if (is_gpu) {
    std::string chosen = Cat(number);
    if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) {
      const std::vector<std::string> listed = absl::StrSplit(visible, ',', absl::SkipEmpty());
      if (number >= listed.size()) return Unsupported("CUDA_VISIBLE_DEVICES does not list that many GPUs");
      chosen = listed[number];
    }
    setenv("CUDA_VISIBLE_DEVICES", chosen.c_str(), /*replace=*/1);
  }
  const absl::StatusOr<options::Target> target = ProgramCompiler().resolve_target(is_gpu ? "cuda" : "cpu");
  if (!target.ok()) return Unsupported(target.status().message());
  const absl::StatusOr<std::string> platform = is_gpu ? ProgramCompiler().describe_gpu_platform() : "";
  if (!platform.ok()) return Unsupported(platform.status().message());
  return std::vector<options::Hardware>{{*target, *platform}};
}

std::string HostName() {
  char name[HOST_NAME_MAX + 1] = "";
  return gethostname(name, HOST_NAME_MAX) == 0 && name[0] != '\0' ? name : "worker";
}

// A cache that the flag names must work. If the default cache does not, the worker warns and runs without one.
absl::StatusOr<std::filesystem::path> ChooseCache(const std::string& flag, const monitoring::Log& log) {
  if (flag == "none") return "";
  std::filesystem::path folder = flag.empty() ? UserCacheFolder("worker") : std::filesystem::path(flag);
  absl::Status usable = folder.empty() ? Invalid("HOME is not set") : worker::BlobCache::Prepare(folder);
  if (usable.ok()) return folder;
  if (!flag.empty()) return usable;
  log.Warn(Cat("this worker has no cache, since ", usable.message(), "; see --cache"));
  return "";
}

ExitStatus RunWorker(const WorkerFlags& flags) {
  const worker::Compiler& compiler = ProgramCompiler();
  const std::string name = flags.name.empty() ? HostName() : flags.name;
  if (!protocol::IsPlainName(name)) {
    return flags.FailAt("hlofarm", Invalid("--name must be short and have no slash"), ExitStatus::kUsage);
  }
  const absl::StatusOr<std::vector<options::Hardware>> hardware = ClaimDevice(flags.device);
  if (!hardware.ok()) {
    const bool is_misspelt = absl::IsInvalidArgument(hardware.status());
    return flags.FailAt(flags.device, hardware.status(), is_misspelt ? ExitStatus::kUsage : ExitStatus::kFailed);
  }
  monitoring::StatusServer& status = ProcessStatus();
  const Alarm drain;
  const Alarm stop;
  const SignalWatcher signals([&](int signal) {
    if (signal != SIGTERM || drain.raised()) stop.Raise();
    drain.Raise();
    status.ready.Fail();
  });
  auto keys = protocol::LoadPeerKeys(flags.keys, protocol::Role::kWorker);
  if (!keys.ok()) return flags.FailAt(flags.keys, keys.status());
  const auto cache = ChooseCache(flags.cache, flags.log());
  if (!cache.ok()) return flags.FailAt(flags.cache, cache.status());
  const auto url = status.Serve(flags.metrics);
  if (!url.ok()) return flags.FailAt(flags.metrics, url.status());
  const auto on_contact = [&] {
    if (drain.raised()) return status.ready.Fail();
    status.ready.PassFor(kMaxSilence);
  };
  const worker::WorkerOptions options{
      .slots = flags.slots > 0 ? flags.slots : std::min(UsableCpus(), worker::kMaxSlots),
      .name = name,
      .hardware = *hardware,
      .capabilities = compiler.host_capabilities(),
      .limits = {.time = std::chrono::seconds(flags.job_timeout_seconds), .memory_bytes = flags.job_memory_bytes},
      .transfer_timeout = std::chrono::seconds(flags.transfer_timeout_seconds),
      .grace = std::chrono::seconds(flags.grace_seconds),
      .cache = *cache,
      .cache_limit_bytes = flags.cache_limit_bytes,
      .log = flags.log(),
      .on_contact = on_contact};
  protocol::Network network(protocol::Network::Reach::kAnywhere);
  const auto worker =
      worker::Worker::Start({&network, flags.address, *std::move(keys), std::string(compiler.version())},
                            status.metrics, options, drain, stop);
  if (!worker.ok()) return flags.FailAt(flags.address, worker.status(), ExitStatus::kUsage);
  options.log.Info(Cat("worker of ", flags.address, " with ", options.slots, " slots and metrics at ", *url));
  const absl::Status ended = (*worker)->Wait();
  return ended.ok() ? ExitStatus::kDone : flags.FailAt(flags.address, ended, ExitStatus::kUnreachable);
}

}  // namespace

Command WorkerCommand() {
  const auto flags = std::make_shared<WorkerFlags>();
  const std::vector<Flag> own = {
      Required({"--coordinator", &flags->address, "Join the farm here, such as tcp://127.0.0.1:7070", "ADDRESS"}),
      WithMaximum({"--slots", &flags->slots, "Run this many jobs at once (default: one for each CPU)", "N"},
                  worker::kMaxSlots),
      {"--device", &flags->device, "Time candidates on this device: cpu (the default), cuda:N or none", "DEVICE"},
      {"--name", &flags->name, "Show this name in `hlofarm workers` (default: the host's name)", "TEXT"},
      SecondsFlag("--job-timeout", flags->job_timeout_seconds, "Fail a job that runs for this long"),
      {"--job-memory", &flags->job_memory_bytes, "End a job that uses more memory, such as 8G (default: 80% of all)",
       "SIZE"},
      SecondsFlag("--transfer-timeout", flags->transfer_timeout_seconds,
                  "Give a job back if the transfer of its inputs or results stalls for this long"),
      SecondsFlag("--grace", flags->grace_seconds, "After SIGTERM, let running jobs continue for this long",
                  /*minimum=*/0),
      {"--cache", &flags->cache, "Cache large inputs in this folder, or none (default: ~/.cache/hlofarm/worker)",
       "DIR"},
      SizeFlag("--cache-limit", flags->cache_limit_bytes, "Keep the cache within this size")};
  return MakeCommand("worker", "Runs the jobs of a coordinator.", flags, RunWorker, own + DeclareFlags(*flags));
}

}  // namespace hlofarm::cli
