#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>

#include "coordinator/coordinator.h"
#include "worker/worker.h"

namespace hlofarm {

// A coordinator and a worker inside this process, on a socket that nothing outside can reach. Each starts only
// when it is first needed. Thread-safe.
class EmbeddedFarm {
 public:
  EmbeddedFarm(std::filesystem::path store, StoreOptions store_options, WorkerOptions worker_options,
               CoordinatorOptions coordinator_options);
  ~EmbeddedFarm();

  // The first call opens the store, which waits for any other process that has it.
  absl::StatusOr<FarmAccess> Access();
  // Returns once no job process is left. None starts afterwards.
  void StopWorker();

 private:
  absl::StatusOr<std::unique_ptr<Coordinator>> StartCoordinator();
  void StartWorker();

  const std::filesystem::path store_;
  const StoreOptions store_options_;
  const WorkerOptions worker_options_;
  const CoordinatorOptions coordinator_options_;
  Network network_{Network::Reach::kThisProcess};
  const FarmAccess access_;
  Metrics metrics_;
  Alarm stop_worker_;
  std::mutex worker_mutex_;
  std::unique_ptr<Worker> worker_;
  std::once_flag started_;
  absl::StatusOr<std::unique_ptr<Coordinator>> coordinator_;
};

}  // namespace hlofarm
