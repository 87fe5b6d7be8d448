#pragma once

#include <deque>

#include "coordinator/coordinator_metrics.h"
#include "coordinator/options.h"
#include "coordinator/store/held_blobs.h"
#include "coordinator/store/store_queue.h"

namespace hlofarm {

// What the parts of a coordinator have in common. Like them, it belongs to the coordinator's loop.
struct Commons {
  Commons(CoordinatorOptions chosen, CoordinatorMetrics& series, std::unique_ptr<Store> opened)
      : options(std::move(chosen)), metrics(series), store(std::move(opened)), scheduler(MeteredOptions()) {}

  SchedulerOptions MeteredOptions() const {
    SchedulerOptions metered = options.scheduler;
    metered.on_start = [this](int pool, Instant waited) { metrics.pools[pool].wait.Observe(waited.count() / 1e3); };
    return metered;
  }
  // Only results from these platforms count as tuned. With none, as for a CPU or while no worker has the GPU, any do.
  std::vector<std::string> PlatformsFor(std::string_view target) const {
    return options.own_platform.empty() ? scheduler.PlatformsFor(target) : std::vector{options.own_platform};
  }
  // Counts a write that failed, and logs the first of each run of them.
  void NoteWrite(const absl::Status& written) {
    const bool failed = absl::IsFailedPrecondition(written);
    if (failed) metrics.store_errors.Add();
    if (std::exchange(store_is_failing, failed) == failed) return;
    failed ? log.Write(LogLevel::kError, FromAbsl(written.message())) : log.Info("the store takes writes again");
  }

  const CoordinatorOptions options;
  const Log& log = options.log;
  CoordinatorMetrics& metrics;
  HeldBlobs blobs;
  StoreQueue store;
  Scheduler scheduler;
  std::deque<Scheduler::Event> events;  // For the scheduler, once the loop is between calls.
  Instant now{};
  int64_t date = 0;  // Milliseconds since 1970. It may jump, so only the records of batches use it.
  absl::flat_hash_map<uint64_t, std::string> batch_by_flow;  // For logs.
  bool store_is_failing = false;
};

}  // namespace hlofarm
