#pragma once

#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include "worker/slot.h"

namespace hlofarm::worker {

// Runs a farm's jobs in child processes, which it drives from threads of its own. It waits for a coordinator that is
// unreachable, and ends by itself only if the coordinator refuses it.
class Worker {
 public:
  // Raising `drain` lets its running jobs finish, and raising both ends them. It raises both when it ends. They may be
  // one alarm. They, the network and `metrics` must outlive it.
  static absl::StatusOr<std::unique_ptr<Worker>> Start(const protocol::FarmAccess& access, monitoring::Metrics& metrics,
                                                       const WorkerOptions& options, const Alarm& drain,
                                                       const Alarm& stop);
  // Stops, and waits until the leases are given back and the processes are gone.
  ~Worker();

  // Returns once it has drained or the grace period is over, once it is stopped, or with the reason why it ended by
  // itself.
  absl::Status Wait();

 private:
  Worker(monitoring::Metrics& metrics, const WorkerOptions& options, const Alarm& drain, const Alarm& stop);
  absl::Status SendHeartbeats();
  void End(const absl::Status& reason);

  WorkerContext context_;
  std::optional<protocol::Session> control_;
  std::vector<std::unique_ptr<Slot>> slots_;
  std::atomic<int> live_slots_;
  Mutex mutex_;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::thread> threads_;
};

}  // namespace hlofarm::worker
