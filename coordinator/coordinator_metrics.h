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
  CacheSeries AddCache(const char* level);
  static constexpr char kModelsHelp[] = "Requests to compile that were answered.";
  static constexpr char kComputationsHelp[] = "Distinct computations of compiled models.";

  Metrics& registry;
  std::array<KindSeries, kJobKinds> jobs;
  const PoolLabels pool_labels;
  std::vector<PoolSeries> pools;
  std::map<std::string, Counter> choices;                // The key is a back end.
  std::map<std::string, std::vector<Counter>> refusals;  // For each back end, they start at Refusal::Kind::kRefusedOp.
  CacheSeries artifact_cache = AddCache("artifact");
  CacheSeries computation_cache = AddCache("computation");
  CacheSeries kernel_cache = AddCache("kernel");
  Gauge running = registry.AddGauge("jobs_running", "Jobs under a lease.");
  Gauge slots = registry.AddGauge("slots", "Worker slots that have joined.");
  Gauge workers = registry.AddGauge("workers", "Workers that have joined.");
  Gauge held_bytes = registry.AddGauge("held_bytes", "The size of the models, plans and results in memory.");
  Counter retries = registry.AddCounter("job_retries_total", "Jobs queued again after a failed attempt.");
  Counter races = registry.AddCounter("job_races_total", "Slow jobs that were also started on another worker.");
  Counter lapsed_leases = registry.AddCounter("lapsed_leases_total", "Leases whose worker went silent.");
  Counter workers_lost = registry.AddCounter("workers_lost_total", "Workers that went silent or vanished.");
  Counter workers_set_aside =
      registry.AddCounter("workers_set_aside_total", "Times that a failing worker was set aside.");
  Counter models_done = registry.AddCounter("models_total", kModelsHelp, {{"outcome", "done"}});
  Counter models_failed = registry.AddCounter("models_total", kModelsHelp, {{"outcome", "failed"}});
  Counter computations_cached = registry.AddCounter("computations_total", kComputationsHelp, {{"source", "cached"}});
  Counter computations_built = registry.AddCounter("computations_total", kComputationsHelp, {{"source", "built"}});
  Counter candidates_measured =
      registry.AddCounter("candidates_measured_total", "Candidates timed for compiled models.");
  Counter gpu_seconds = registry.AddCounter("gpu_seconds_total", "Time that GPUs were held for compiled models.");
  Gauge open_batches = registry.AddGauge("open_batches", "Batches that have not finished.");
  Gauge open_entries = registry.AddGauge("open_entries", "Unfinished models of batches, once for each target.");
  Counter batches_rejected = registry.AddCounter("batches_turned_away_total", "Submissions told to retry later.");
  Gauge store_bytes = registry.AddGauge("store_bytes", "The size of all stored blobs.");
  Gauge store_limit_bytes = registry.AddGauge("store_limit_bytes", "The size past which blobs are evicted.");
  Counter evicted_bytes = registry.AddCounter("store_evicted_bytes_total", "Blobs evicted to keep the limit.");
  Counter store_errors = registry.AddCounter("store_errors_total", "Writes to the store that failed.");
  Counter lost_chunks = registry.AddCounter("store_lost_reads_total", "Reads that found a damaged or missing blob.");
  Counter refused_keys =
      registry.AddCounter("refused_keys_total", "Handshakes with a key that is not on the allow-list.");
  Counter refused_messages =
      registry.AddCounter("refused_messages_total", "Messages of a wrong form, version or role.");
  Counter duplicate_peers =
      registry.AddCounter("duplicate_peers_total", "Messages that claimed the identity of another connection.");
  // What the last call of Export saw.
  struct Snapshot {
    Instant time{};
    Scheduler::Counts counts;
    std::vector<Scheduler::PoolCounts> pools;
  } exported;
};

}  // namespace hlofarm
