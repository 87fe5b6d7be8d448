#pragma once

#include <array>
#include <map>

#include "coordinator/scheduler/scheduler.h"
#include "monitoring/metrics.h"

namespace hlofarm {

// The values of the labels that only the compiler knows. Any other that a worker reports counts as "other".
struct CompilerTerms {
  std::vector<std::string> backends;
  std::vector<std::string> steps;  // Each is "KIND/NAME".
};

// docs/metrics.md lists these.
struct CoordinatorMetrics {
  explicit CoordinatorMetrics(Metrics& metrics, const CompilerTerms& terms = {});
  void Show(const Scheduler::Counts& counts, Instant now);
  // For a result that the scheduler accepted.
  void CountJob(JobKind kind, const JobResult& result) const;
  // For the last answer to a request to compile.
  void CountModel(const Reply& reply) const;

  struct OfKind {
    Gauge queued;
    Counter done;
    Counter failed;
    SecondsHistogram seconds;
    std::map<std::string, Counter> step_seconds;
  };
  struct OfPool {
    Gauge queued;
    Gauge running;
    Gauge slots;
    SecondsHistogram wait;
    Counter measuring_seconds;  // The pool "any" lacks these two.
    Counter idle_seconds;
  };
  struct OfCache {
    Counter hit;
    Counter joined;
    Counter miss;
  };
  std::array<OfKind, kJobKinds> jobs;
  std::array<OfPool, kPools> pools;
  std::map<std::string, std::vector<Counter>> verdicts;  // By back end, and then by kind.
  OfCache artifact_cache;
  OfCache computation_cache;
  OfCache kernel_cache;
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
  Counter batches_turned_away;
  Gauge store_bytes;
  Gauge store_limit_bytes;
  Counter evicted_bytes;
  Counter store_errors;
  Counter lost_chunks;
  Counter refused_keys;
  Counter refused_messages;
  Counter duplicate_peers;
  Scheduler::Counts shown;
  Instant shown_at{};
};

}  // namespace hlofarm
