#pragma once

#include <array>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "base/mutex.h"
#include "base/stopwatch.h"
#include "monitoring/metrics.h"
#include "worker/blob_cache.h"
#include "worker/cpu_gate.h"
#include "worker/job_process.h"

namespace hlofarm::worker {

// A worker's metrics, which docs/operators/metrics.md describes.
struct WorkerMetrics {
  explicit WorkerMetrics(monitoring::Metrics& metrics);

  struct OfKind {
    monitoring::Counter done;
    monitoring::Counter failed;
    monitoring::SecondsHistogram seconds;
  };
  monitoring::Counter AddKernels(const char* source) const {
    return registry.AddCounter("worker_kernels_total", "Kernels that build jobs needed.", {{"source", source}});
  }

  monitoring::Metrics& registry;
  std::array<OfKind, protocol::kJobKinds> jobs;
  monitoring::Gauge slots = registry.AddGauge("worker_slots", "Jobs that can run at once.");
  monitoring::Gauge busy_slots = registry.AddGauge("worker_busy_slots", "Slots that hold a lease.");
  monitoring::Counter acknowledged =
      registry.AddCounter("worker_acknowledged_jobs_total", "Results that the coordinator accepted.");
  monitoring::Counter abandoned_transfers =
      registry.AddCounter("worker_abandoned_transfers_total", "Attempts given up because a transfer hung.");
  monitoring::Counter processes_started =
      registry.AddCounter("worker_processes_started_total", "Job processes started.");
  monitoring::Counter kernels_from_memory = AddKernels("memory");
  monitoring::Counter kernels_from_store = AddKernels("store");
  monitoring::Counter kernels_compiled = AddKernels("compiled");
};

// The kernels that a worker's slots have recently compiled or fetched. It is emptied when it is full. Thread-safe.
class RecentKernels {
 public:
  std::optional<protocol::Bytes> Find(const Digest& key) {
    const MutexLock lock(mutex_);
    const auto kernel = kernels_.find(key);
    return kernel == kernels_.end() ? std::nullopt : std::optional(kernel->second);
  }

  void Insert(const Digest& key, const protocol::Bytes& kernel) {
    constexpr int64_t kMaxBytes = 64 << 20;
    const MutexLock lock(mutex_);
    if (bytes_ + kernel.size() > kMaxBytes) {
      kernels_.clear();
      bytes_ = 0;
    }
    if (kernels_.emplace(key, kernel).second) bytes_ += kernel.size();
  }

 private:
  Mutex mutex_;
  absl::flat_hash_map<Digest, protocol::Bytes> kernels_ ABSL_GUARDED_BY(mutex_);
  int64_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

// The state that the slots of one worker share. Thread-safe.
struct WorkerContext {
  const Alarm& drain;  // Once this is raised, the slots take no more work.
  const Alarm& stop;   // Once this is raised, they end their running jobs too.
  const WorkerOptions options;
  const uint64_t id;
  WorkerMetrics metrics;
  BlobCache cache;
  RecentKernels kernels;
  CpuGate gate;
};

// One of a worker's threads. It asks for a group of jobs, runs them in its job process, reports, and asks again.
class Slot final : KernelSource {
 public:
  Slot(protocol::Session session, WorkerContext& context, std::vector<options::Hardware> hardware)
      : session_(std::move(session)), context_(context), hardware_(std::move(hardware)) {}

  // Returns Cancelled once the worker has drained or stops, or the reason why the slot cannot go on.
  absl::Status Run();

  // These two may be called from any thread.
  std::optional<protocol::Lease> lease() {
    const MutexLock lock(mutex_);
    return lease_;
  }
  void Revoke(const protocol::Lease& lease) {
    const MutexLock lock(mutex_);
    if (lease == lease_) revoked_.Raise();
  }

 private:
  std::optional<protocol::Bytes> Find(const Digest& key) override;
  void Insert(const Digest& key, const protocol::Bytes& kernel) override;

  void SetAttempt(std::optional<uint64_t> attempt);
  absl::Status EnsureProcess();
  absl::Status RunNextAttempt();
  absl::Status RunAndReport(const protocol::Assignment& assignment);
  absl::StatusOr<std::vector<protocol::Chunks>> FetchInputs(const std::vector<protocol::Job>& jobs);
  absl::Status RunJobs(const protocol::Assignment& assignment);
  void RecordJob(const protocol::Job& job, const protocol::JobResult& result, const std::string& batch) const;
  absl::StatusOr<FinishedJob> RunJob(const protocol::Job& job, std::vector<protocol::Chunks> inputs);
  absl::StatusOr<FinishedJob> Measure(protocol::Job job, std::vector<protocol::Chunks> inputs);
  absl::Status DropStoredConstants(FinishedJob& finished);

  protocol::Session session_;
  WorkerContext& context_;
  const std::vector<options::Hardware> hardware_;
  Alarm revoked_;
  std::unique_ptr<JobProcess> process_;
  protocol::Report report_;
  std::vector<Stopwatch> since_job_ends_;  // One for each result in the report.
  std::vector<protocol::Blob> outputs_;
  Mutex mutex_;
  std::optional<protocol::Lease> lease_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hlofarm::worker
