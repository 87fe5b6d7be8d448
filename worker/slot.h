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

namespace hlofarm {

// A worker's metrics, which docs/metrics.md describes.
struct WorkerMetrics {
  explicit WorkerMetrics(Metrics& metrics);

  struct OfKind {
    Counter done;
    Counter failed;
    SecondsHistogram seconds;
  };
  std::array<OfKind, kJobKinds> jobs;
  Gauge slots;
  Gauge busy_slots;
  Counter acknowledged;
  Counter abandoned_transfers;
  Counter processes_started;
  Counter kernels_from_memory;
  Counter kernels_from_store;
  Counter kernels_compiled;
};

// The kernels that a worker's slots have recently compiled or fetched. It is emptied when it is full. Thread-safe.
class RecentKernels {
 public:
  std::optional<Bytes> Find(const Digest& key);
  void Insert(const Digest& key, const Bytes& kernel);

 private:
  Mutex mutex_;
  absl::flat_hash_map<Digest, Bytes> kernels_ ABSL_GUARDED_BY(mutex_);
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
  Slot(Session session, WorkerContext& context, std::vector<Hardware> hardware)
      : session_(std::move(session)), context_(context), hardware_(std::move(hardware)) {}

  // Returns Cancelled once the worker has drained or stops, or the reason why the slot cannot go on.
  absl::Status Run();

  // These two may be called from any thread.
  std::optional<Lease> lease();
  void Revoke(const Lease& lease);

 private:
  std::optional<Bytes> Find(const Digest& key) override;
  void Insert(const Digest& key, const Bytes& kernel) override;

  void SetAttempt(std::optional<uint64_t> attempt);
  absl::Status EnsureProcess();
  absl::Status RunNextAttempt();
  absl::Status RunAndReport(const Assignment& assignment);
  absl::StatusOr<std::vector<Chunks>> FetchInputs(const std::vector<Job>& jobs);
  absl::Status RunJobs(const Assignment& assignment);
  void RecordJob(const Job& job, const JobResult& result, const std::string& batch) const;
  absl::StatusOr<FinishedJob> RunJob(const Job& job, std::vector<Chunks> inputs);
  absl::StatusOr<FinishedJob> Measure(Job job, std::vector<Chunks> inputs);
  absl::Status DropStoredConstants(FinishedJob& finished);

  Session session_;
  WorkerContext& context_;
  const std::vector<Hardware> hardware_;
  Alarm revoked_;
  std::unique_ptr<JobProcess> process_;
  Report report_;
  std::vector<Stopwatch> since_job_ends_;  // One for each result in the report.
  std::vector<Blob> outputs_;
  Mutex mutex_;
  std::optional<Lease> lease_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hlofarm
