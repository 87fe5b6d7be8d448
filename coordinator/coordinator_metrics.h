#pragma once

#include "coordinator/scheduler/scheduler.h"
#include "monitoring/metrics.h"

namespace hlofarm {

// The label values that only the compiler knows. Any other value that a worker reports counts as "other".
struct CompilerLabels {
  std::vector<std::string> backends;
  std::vector<std::string> steps;  // Each has the form "KIND/NAME".
  std::vector<std::string> capabilities;
};

// The coordinator's series, which docs/metrics.md lists. They are valid as long as the Metrics that made them.
struct CoordinatorMetrics {
  explicit CoordinatorMetrics(Metrics& metrics, const CompilerLabels& labels = {});
  // Brings the series that mirror the scheduler's counts up to date.
  void Export(const Scheduler& scheduler, Instant now);
  // Counts a result that the scheduler has accepted.
  void CountJob(JobKind kind, const JobResult& result) const;
  // Counts the final answer to a CompileRequest.
  void CountModel(const Reply& reply) const;

  struct KindSeries {
    Gauge queued;
    Counter done;
    Counter failed;
    SecondsHistogram seconds;
    std::map<std::string, Counter> step_seconds;
  };
  struct PoolSeries {
    Gauge queued;
    Gauge running;
    Gauge slots;
    SecondsHistogram wait;
    Counter measuring_seconds;  // Only the pools of devices have these two.
    Counter idle_seconds;
  };
  struct CacheSeries {
    Counter hit;
    Counter joined;
    Counter miss;
  };
  std::array<KindSeries, kJobKinds> jobs;
  const PoolLabels pool_labels;
  std::vector<PoolSeries> pools;
  std::map<std::string, Counter> choices;                // The key is a back end.
  std::map<std::string, std::vector<Counter>> refusals;  // For each back end, they start at Refusal::Kind::kRefusedOp.
  CacheSeries artifact_cache;
  CacheSeries computation_cache;
  CacheSeries kernel_cache;
  Gauge running;
  Gauge slots;
  Gauge workers;
  Gauge held_bytes;
  Counter retries;
  Counter races;
  Counter lapsed_leases;
  Counter workers_lost;
  Counter workers_set_aside;
  Counter models_done;
  Counter models_failed;
  Counter computations_cached;
  Counter computations_built;
  Counter candidates_measured;
  Counter gpu_seconds;
  Gauge open_batches;
  Gauge open_entries;
  Counter batches_rejected;
  Gauge store_bytes;
  Gauge store_limit_bytes;
  Counter evicted_bytes;
  Counter store_errors;
  Counter lost_chunks;
  Counter refused_keys;
  Counter refused_messages;
  Counter duplicate_peers;
  // What the last call of Export saw.
  struct Snapshot {
    Instant time{};
    Scheduler::Counts counts;
    std::vector<Scheduler::PoolCounts> pools;
  } exported;
};

}  // namespace hlofarm
