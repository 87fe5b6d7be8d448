#include "client/embedded_farm.h"

#include "compiler/ir/limits.h"

namespace hlofarm {

EmbeddedFarm::EmbeddedFarm(std::filesystem::path store, StoreOptions store_options, WorkerOptions worker_options,
                           CoordinatorOptions coordinator_options)
    : store_(std::move(store)),
      store_options_(std::move(store_options)),
      worker_options_(std::move(worker_options)),
      coordinator_options_(std::move(coordinator_options)),
      access_{&network_, "inproc://farm", std::nullopt, coordinator_options_.compiler} {}

// The job processes end while the store closes.
EmbeddedFarm::~EmbeddedFarm() { stop_worker_.Raise(); }

absl::StatusOr<FarmAccess> EmbeddedFarm::Access() {
  std::call_once(started_, [this] { coordinator_ = StartCoordinator(); });
  if (!coordinator_.ok()) return coordinator_.status();
  return access_;
}

absl::StatusOr<std::unique_ptr<Coordinator>> EmbeddedFarm::StartCoordinator() {
  HF_ASSIGN_OR_RETURN(auto store, Store::Open(store_, store_options_));
  CoordinatorOptions options = coordinator_options_;
  options.max_model_bytes = kMaxModelBytes;
  // The command bounds the models that it has in flight, so the coordinator need not.
  options.max_held_bytes = options.max_jobs = INT64_MAX;
  options.on_work = [this] { StartWorker(); };
  return Coordinator::Start({&network_, access_.address}, std::move(store), metrics_, std::move(options));
}

void EmbeddedFarm::StartWorker() {
  const std::lock_guard lock(worker_mutex_);
  if (worker_ != nullptr || stop_worker_.raised()) return;
  auto worker = Worker::Start(access_, metrics_, worker_options_, stop_worker_, stop_worker_);
  HF_CHECK(worker.ok(), worker.status().message());
  worker_ = *std::move(worker);
}

void EmbeddedFarm::StopWorker() {
  const std::lock_guard lock(worker_mutex_);
  stop_worker_.Raise();
  worker_.reset();
}

}  // namespace hlofarm
