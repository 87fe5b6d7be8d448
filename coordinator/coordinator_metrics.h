#pragma once

#include "coordinator/scheduler/scheduler.h"
#include "monitoring/metrics.h"

namespace hlofarm::coordinator {

// The label values that only the compiler knows. Any other value that a worker reports counts as "other".
struct CompilerLabels {
  std::vector<std::string> backends;
  std::vector<std::string> steps;  // Each has the form "KIND/NAME".
  std::vector<std::string> capabilities;
};

// The series that docs/operators/metrics.md lists. They are valid as long as the Metrics that made them.
struct CoordinatorMetrics {
  explicit CoordinatorMetrics(monitoring::Metrics& metrics, const CompilerLabels& labels = {});
  // Brings the series that mirror the scheduler's counts up to date.
  void Export(const Scheduler& scheduler, Instant now);
  // Counts a result that the scheduler has accepted.
  void CountJob(protocol::JobKind kind, const protocol::JobResult& result) const;
  // Counts the final answer to a CompileRequest.
  void CountModel(const protocol::Reply& reply) const;

  struct KindSeries {
    monitoring::Gauge queued;
    monitoring::Counter done;
    monitoring::Counter failed;
    monitoring::SecondsHistogram seconds;
    std::map<std::string, monitoring::Counter> step_seconds;
  };
  struct PoolSeries {
    monitoring::Gauge queued;
    monitoring::Gauge running;
    monitoring::Gauge slots;
    monitoring::SecondsHistogram wait;
    monitoring::Counter measuring_seconds;  // Only the pools of devices have these two.
    monitoring::Counter idle_seconds;
  };
  struct CacheSeries {
    monitoring::Counter hit;
    monitoring::Counter joined;
    monitoring::Counter miss;
  };
  CacheSeries AddCache(const char* level);
  static constexpr char kModelsHelp[] = "Requests to compile that were answered.";
  static constexpr char kComputationsHelp[] = "Distinct computations of compiled models.";

  monitoring::Metrics& registry;
  std::array<KindSeries, protocol::kJobKinds> jobs;
  const PoolLabels pool_labels;
  std::vector<PoolSeries> pools;
  std::map<std::string, monitoring::Counter> choices;                // The key is a back end.
  std::map<std::string, std::vector<monitoring::Counter>> refusals;  // By back end, from Refusal::Kind::kRefusedOp.
  CacheSeries artifact_cache = AddCache("artifact");
  CacheSeries computation_cache = AddCache("computation");
  CacheSeries kernel_cache = AddCache("kernel");
  monitoring::Gauge running = registry.AddGauge("jobs_running", "Jobs under a lease.");
  monitoring::Gauge slots = registry.AddGauge("slots", "Worker slots that have joined.");
  monitoring::Gauge workers = registry.AddGauge("workers", "Workers that have joined.");
  monitoring::Gauge held_bytes =
      registry.AddGauge("held_bytes", "The size of the models, plans and results in memory.");
  monitoring::Counter retries = registry.AddCounter("job_retries_total", "Jobs queued again after a failed attempt.");
  monitoring::Counter races =
      registry.AddCounter("job_races_total", "Slow jobs that were also started on another worker.");
  monitoring::Counter lapsed_leases = registry.AddCounter("lapsed_leases_total", "Leases whose worker went silent.");
  monitoring::Counter workers_lost = registry.AddCounter("workers_lost_total", "Workers that went silent or vanished.");
  monitoring::Counter workers_set_aside =
      registry.AddCounter("workers_set_aside_total", "Times that a failing worker was set aside.");
  monitoring::Counter models_done = registry.AddCounter("models_total", kModelsHelp, {{"outcome", "done"}});
  monitoring::Counter models_failed = registry.AddCounter("models_total", kModelsHelp, {{"outcome", "failed"}});
  monitoring::Counter computations_cached =
      registry.AddCounter("computations_total", kComputationsHelp, {{"source", "cached"}});
  monitoring::Counter computations_built =
      registry.AddCounter("computations_total", kComputationsHelp, {{"source", "built"}});
  monitoring::Counter candidates_measured =
      registry.AddCounter("candidates_measured_total", "Candidates timed for compiled models.");
  monitoring::Counter gpu_seconds =
      registry.AddCounter("gpu_seconds_total", "Time that GPUs were held for compiled models.");
  monitoring::Gauge open_batches = registry.AddGauge("open_batches", "Batches that have not finished.");
  monitoring::Gauge open_entries =
      registry.AddGauge("open_entries", "Unfinished models of batches, once for each target.");
  monitoring::Counter batches_rejected =
      registry.AddCounter("batches_turned_away_total", "Submissions told to retry later.");
  monitoring::Gauge store_bytes = registry.AddGauge("store_bytes", "The size of all stored blobs.");
  monitoring::Gauge store_limit_bytes =
      registry.AddGauge("store_limit_bytes", "The size past which blobs are evicted.");
  monitoring::Counter evicted_bytes =
      registry.AddCounter("store_evicted_bytes_total", "Blobs evicted to keep the limit.");
  monitoring::Counter store_errors = registry.AddCounter("store_errors_total", "Writes to the store that failed.");
  monitoring::Counter lost_chunks =
      registry.AddCounter("store_lost_reads_total", "Reads that found a damaged or missing blob.");
  monitoring::Counter refused_keys =
      registry.AddCounter("refused_keys_total", "Handshakes with a key that is not on the allow-list.");
  monitoring::Counter refused_messages =
      registry.AddCounter("refused_messages_total", "Messages of a wrong form, version or role.");
  monitoring::Counter duplicate_peers =
      registry.AddCounter("duplicate_peers_total", "Messages that claimed the identity of another connection.");
  // What the last call of Export saw.
  struct Snapshot {
    Instant time{};
    Scheduler::Counts counts;
    std::vector<Scheduler::PoolCounts> pools;
  } exported;
};

}  // namespace hlofarm::coordinator
