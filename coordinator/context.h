#pragma once

#include <deque>

#include "coordinator/options.h"
#include "coordinator/store/resident_blobs.h"
#include "coordinator/store/store_queue.h"

namespace hlofarm::coordinator {

// The state that the parts of a Server share. Like them, it is used only on the coordinator's event loop.
struct ServerContext {
  // Returns the platforms whose tuning results are valid. If there are none, as for a CPU, any result is.
  std::vector<std::string> PlatformsFor(const options::Target& target) const {
    return options.own_platform.empty() ? scheduler.PlatformsFor(target) : std::vector{options.own_platform};
  }
  // Counts a failed write, and logs when the store starts and stops failing.
  void RecordWrite(const absl::Status& written) {
    const bool failed = absl::IsFailedPrecondition(written);
    if (failed) metrics.store_errors.Add();
    if (std::exchange(store_is_failing, failed) == failed) return;
    if (failed) return log.Write(monitoring::LogLevel::kError, FromAbsl(written.message()));
    log.Info("the store takes writes again");
  }

  const CoordinatorOptions options;
  const monitoring::Log& log = options.log;
  CoordinatorMetrics& metrics;
  ResidentBlobs blobs;
  StoreQueue store;
  Scheduler scheduler{options.scheduler, metrics.pool_labels,
                      [this](int pool, Instant waited) { metrics.pools[pool].wait.Observe(ToSeconds(waited)); }};
  std::deque<Scheduler::Event> events;  // The server feeds these to the scheduler once the current handler returns.
  Instant now{};
  int64_t date = 0;  // In milliseconds since 1970. This clock may jump, so only the records of batches use it.
  absl::flat_hash_map<uint64_t, std::string> batch_by_flow;  // Lets a log line name a job's batch.
  bool store_is_failing = false;
};

}  // namespace hlofarm::coordinator
