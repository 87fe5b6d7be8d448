#include "client/farm_connection.h"

#include "base/host.h"
#include "base/mutex.h"
#include "coordinator/coordinator.h"
#include "options/compile_options.h"
#include "worker/worker.h"

namespace hlofarm::client {
namespace {

class RunningFarmConnection : public FarmConnection {
 public:
  explicit RunningFarmConnection(protocol::FarmAccess access) : access_(std::move(access)) {
    access_.network = &network_;
  }

  absl::StatusOr<protocol::FarmAccess> Access() override { return access_; }

 private:
  protocol::Network network_{protocol::Network::Reach::kAnywhere};
  protocol::FarmAccess access_;
};

// With more slots than this, starting their processes costs a single model more time than they save.
constexpr int kMaxDefaultSlots = 32;

// The coordinator starts with the first client, and the worker when a request first misses the store.
class EmbeddedFarm : public FarmConnection {
 public:
  EmbeddedFarm(EmbeddedFarmOptions options, worker::WorkerOptions worker_options,
               coordinator::CoordinatorOptions coordinator_options)
      : options_(std::move(options)),
        worker_options_(std::move(worker_options)),
        coordinator_options_(std::move(coordinator_options)),
        access_{.network = &network_, .address = "inproc://farm", .compiler = coordinator_options_.compiler} {}
  // Raising the alarm first lets the job processes end while the store closes.
  ~EmbeddedFarm() override { stop_worker_.Raise(); }

  absl::StatusOr<protocol::FarmAccess> Access() override {
    std::call_once(started_, [this] { coordinator_ = StartCoordinator(); });
    if (!coordinator_.ok()) return coordinator_.status();
    return access_;
  }

  int max_models_in_flight() const override {
    return std::min(2 * worker_options_.slots + 2, FarmConnection::max_models_in_flight());
  }

  void StopJobs() override {
    const MutexLock lock(worker_mutex_);
    stop_worker_.Raise();
    worker_.reset();
  }

 private:
  absl::StatusOr<std::unique_ptr<coordinator::Coordinator>> StartCoordinator() {
    const std::string folder = options_.store;
    const auto on_wait = [=, this] {
      options_.on_notice(Cat("waiting for another process to finish with the store ", folder));
    };
    const auto on_notice = [=, this](const std::string& notice) { options_.on_notice(Cat(folder, ": ", notice)); };
    HF_ASSIGN_OR_RETURN(auto store,
                        storage::Store::Open(folder, {.on_wait = on_wait, .is_cache = true, .on_notice = on_notice}));
    coordinator_options_.on_work = [this] { StartWorker(); };
    return coordinator::Coordinator::Start({&network_, access_.address}, std::move(store), metrics_,
                                           coordinator_options_);
  }

  void StartWorker() {
    const MutexLock lock(worker_mutex_);
    if (worker_ != nullptr || stop_worker_.raised()) return;
    auto worker = worker::Worker::Start(access_, metrics_, worker_options_, stop_worker_, stop_worker_);
    HF_CHECK(worker.ok(), worker.status().message());
    worker_ = *std::move(worker);
  }

  const EmbeddedFarmOptions options_;
  const worker::WorkerOptions worker_options_;
  coordinator::CoordinatorOptions coordinator_options_;
  protocol::Network network_{protocol::Network::Reach::kThisProcess};
  const protocol::FarmAccess access_;
  monitoring::Metrics metrics_;
  Alarm stop_worker_;
  Mutex worker_mutex_;
  std::unique_ptr<worker::Worker> worker_ ABSL_GUARDED_BY(worker_mutex_);
  std::once_flag started_;
  absl::StatusOr<std::unique_ptr<coordinator::Coordinator>> coordinator_;
};

absl::Status CheckOwnHardware(const options::Target& target, const worker::Compiler& compiler) {
  const absl::StatusOr<options::Target> own = compiler.resolve_target(target.is_gpu() ? "cuda" : "cpu");
  if (own.ok() && options::CanMeasure(*own, target)) return absl::OkStatus();
  return Invalid("tuning for ", target.ShortName(), " needs that hardware, and this host has ",
                 own.ok() ? own->ShortName() : "no GPU that hlofarm can use",
                 "; use --tune off, a lock file with --locked, or --coordinator with a farm that has it");
}

}  // namespace

absl::StatusOr<protocol::PeerKeys> LoadClientKeys(const std::filesystem::path& folder, bool as_admin) {
  const bool has_only_admin = !protocol::HasSecretKey(folder, protocol::Role::kClient) &&
                              protocol::HasSecretKey(folder, protocol::Role::kAdmin);
  return protocol::LoadPeerKeys(folder, as_admin || has_only_admin ? protocol::Role::kAdmin : protocol::Role::kClient);
}

absl::StatusOr<std::unique_ptr<FarmConnection>> ConnectToFarm(const std::string& address, protocol::PeerKeys keys,
                                                              std::chrono::seconds timeout,
                                                              const worker::Compiler& compiler) {
  HF_RETURN_IF_ERROR(protocol::CheckAddress(address, /*has_keys=*/true));
  return std::make_unique<RunningFarmConnection>(protocol::FarmAccess{
      .address = address, .keys = std::move(keys), .compiler = std::string(compiler.version()), .patience = timeout});
}

absl::StatusOr<std::unique_ptr<FarmConnection>> MakeEmbeddedFarm(EmbeddedFarmOptions options,
                                                                 const options::CompileOptions& compile_options,
                                                                 const worker::Compiler& compiler) {
  HF_RETURN_IF_ERROR(compiler.check_host_can_build(compile_options));
  const options::Target& target = compile_options.target;
  // No other worker can join, so this one offers everything. Missing hardware is then refused by `check_hardware`, and
  // a build that lacks a capability fails at once and says how to install it.
  worker::WorkerOptions worker{.slots = options.slots > 0 ? options.slots : std::min(UsableCpus(), kMaxDefaultSlots),
                               .hardware = {{target}},
                               .capabilities = compiler.capability_names(),
                               .limits = options.job_limits};
  worker.program = options.program;
  coordinator::CoordinatorOptions coordinator{
      .compiler = std::string(compiler.version()),
      .store_limit_bytes = options.store_limit_bytes.value_or(storage::kDefaultStoreLimitBytes),
      .max_model_bytes = options::kMaxModelBytes,
      // The clients are in this process, and limit the models that they have in flight themselves.
      .max_resident_bytes = INT64_MAX,
      .max_jobs = INT64_MAX,
      .check_hardware = [&compiler](const options::Target& wanted) { return CheckOwnHardware(wanted, compiler); }};
  if (target.is_gpu() && compile_options.effort != options::Effort::kOff && CheckOwnHardware(target, compiler).ok()) {
    HF_ASSIGN_OR_RETURN(coordinator.own_platform, compiler.describe_gpu_platform());
  }
  return std::make_unique<EmbeddedFarm>(std::move(options), std::move(worker), std::move(coordinator));
}

}  // namespace hlofarm::client
