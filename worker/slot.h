#pragma once

#include <array>
#include <mutex>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "base/stopwatch.h"
#include "monitoring/metrics.h"
#include "worker/blob_cache.h"
#include "worker/cpu_gate.h"
#include "worker/job_process.h"

namespace hlofarm {

// docs/metrics.md lists these.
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

// The kernels that a worker's slots have lately made or fetched. Forgets all when it is full. Thread-safe.
class RecentKernels {
 public:
  std::optional<Bytes> Find(const Digest& key);
  void Insert(const Digest& key, const Bytes& kernel);

 private:
  std::mutex mutex_;
  absl::flat_hash_map<Digest, Bytes> kernels_;
  int64_t bytes_ = 0;
};

// What the slots of one worker have in common.
struct SlotCommons {
  const Alarm& drain;  // No more work is taken.
  const Alarm& stop;   // Running jobs are ended too.
  const WorkerOptions options;
  const uint64_t id;
  WorkerMetrics metrics;
  BlobCache cache;
  RecentKernels kernels;
  CpuGate gate;
};

// Asks for a group of jobs, runs them in its process, reports, and asks again.
class Slot final : KernelSource {
 public:
  Slot(Session session, SlotCommons& commons, std::vector<Hardware> hardware)
      : session_(std::move(session)), commons_(commons), hardware_(std::move(hardware)) {}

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
  void NoteJob(const Job& job, const JobResult& result, const std::string& batch) const;
  absl::StatusOr<FinishedJob> RunJob(const Job& job, std::vector<Chunks> inputs);
  absl::StatusOr<FinishedJob> Measure(Job job, std::vector<Chunks> inputs);
  absl::Status DropStoredConstants(FinishedJob& finished);

  Session session_;
  SlotCommons& commons_;
  const std::vector<Hardware> hardware_;
  Alarm revoked_;
  std::unique_ptr<JobProcess> process_;
  Report report_;
  std::vector<Stopwatch> since_ends_;  // One for each result of the report.
  std::vector<Blob> outputs_;
  std::mutex mutex_;
  std::optional<Lease> lease_;  // Guarded by mutex_.
};

}  // namespace hlofarm
