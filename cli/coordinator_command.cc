#include "cli/commands.h"
#include "cli/flags/farm_flags.h"
#include "cli/signals.h"
#include "coordinator/coordinator.h"
#include "options/compile_options.h"

namespace hlofarm::cli {
namespace {

// The liveness probe fails if the coordinator's loop stalls for this long.
constexpr std::chrono::seconds kMaxStall{30};

struct CoordinatorFlags : ServiceFlags {
  std::string store;
  int64_t store_limit_bytes = coordinator::CoordinatorOptions().store_limit_bytes;
  int keep_days = std::chrono::ceil<std::chrono::days>(coordinator::CoordinatorOptions().keep_batches).count();
  int max_queued = coordinator::CoordinatorOptions().max_open_entries;
  int lease_seconds = WholeSeconds(coordinator::SchedulerOptions().lease);
  int worker_wait_seconds = WholeSeconds(coordinator::SchedulerOptions().worker_wait);
  int race_after_seconds = WholeSeconds(coordinator::SchedulerOptions().race_after);
};

ExitStatus RunCoordinator(const CoordinatorFlags& flags) {
  const Alarm stop;
  const SignalWatcher signals([&](int) { stop.Raise(); });
  auto keys = protocol::LoadCoordinatorKeys(flags.keys);
  if (!keys.ok()) return flags.FailAt(flags.keys, keys.status());
  // The server starts first, so that probes are answered while the store replays its log.
  monitoring::StatusServer& status = ProcessStatus();
  const auto url = status.Serve(flags.metrics);
  if (!url.ok()) return flags.FailAt(flags.metrics, url.status());
  const auto on_notice = [log = flags.log()](const std::string& notice) { log.Warn(notice); };
  auto store = storage::Store::Open(flags.store, {.durable = true, .on_notice = on_notice});
  const absl::Status writable = store.ok() ? (*store)->PrepareToWrite() : store.status();
  if (!writable.ok()) return flags.FailAt(flags.store, writable);
  const worker::Compiler& compiler = ProgramCompiler();
  const coordinator::CoordinatorOptions options{
      .compiler = std::string(compiler.version()),
      .is_durable = true,
      .scheduler = {.lease = std::chrono::seconds(flags.lease_seconds),
                    .worker_wait = std::chrono::seconds(flags.worker_wait_seconds),
                    .race_after = std::chrono::seconds(flags.race_after_seconds)},
      .store_limit_bytes = flags.store_limit_bytes,
      .keep_batches = std::chrono::days(flags.keep_days),
      .max_model_bytes = options::kMaxModelBytes,
      .max_open_entries = flags.max_queued,
      .labels = {compiler.backend_names(), compiler.step_names(), compiler.capability_names()},
      .log = flags.log(),
      .on_tick = [] { ProcessStatus().live.PassFor(kMaxStall); }};
  protocol::Network network(protocol::Network::Reach::kAnywhere);
  const auto coordinator = coordinator::Coordinator::Start({&network, flags.address, *std::move(keys)},
                                                           *std::move(store), status.metrics, options);
  const absl::Status& started = coordinator.status();
  if (!started.ok()) return flags.FailAt(absl::IsInvalidArgument(started) ? flags.address : flags.store, started);
  status.ready.Pass();
  flags.log().Info(Cat("coordinator at ", (*coordinator)->address(), " with metrics at ", *url));
  stop.Wait(std::chrono::milliseconds(-1));
  status.ready.Fail();
  return ExitStatus::kDone;
}

}  // namespace

Command CoordinatorCommand() {
  const auto flags = std::make_shared<CoordinatorFlags>();
  const std::vector<Flag> own = {
      Required({"--store", &flags->store, "Keep the store in this folder, which is made if it is missing", "DIR"}),
      Required({"--listen", &flags->address, "Listen here, such as tcp://127.0.0.1:7070 or ipc://PATH", "ADDRESS"}),
      SizeFlag("--store-limit", flags->store_limit_bytes, "Evict results once the store is larger than this"),
      WithMaximum(
          {"--keep-batches", &flags->keep_days,
           Cat("Keep a finished batch and its artifacts for this long (default: ", flags->keep_days, ")"), "DAYS"},
          kMaxFlagSeconds),
      {"--max-queued", &flags->max_queued,
       Cat("Turn new batches away while this many models are unfinished (default: ", flags->max_queued, ")"), "N"},
      SecondsFlag("--lease", flags->lease_seconds, "Reassign the jobs of a worker that is silent for this long"),
      SecondsFlag("--worker-wait", flags->worker_wait_seconds, "Fail a job that has had no fit worker for this long"),
      SecondsFlag("--race-after", flags->race_after_seconds,
                  "Start a second attempt at a job that has run this long, and far longer than is usual")};
  return MakeCommand("coordinator", "Schedules a farm's jobs and stores their results.", flags, RunCoordinator,
                     own + DeclareFlags(*flags));
}

}  // namespace hlofarm::cli
