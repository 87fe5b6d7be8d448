// The messages with which an admin maintains the store.
#pragma once

#include <string>
#include <vector>

#include "protocol/jobs.h"

namespace hlofarm::protocol {

// Runs one maintenance task. The answer is a StoreReport.
struct MaintainStore {
  enum class Task : uint8_t { kCount, kCollect, kVerify, kBackUp, kTrace, kPurge };
  Task task = Task::kCount;
  bool has_limit = false;  // Without one, the store's own limit holds.
  int64_t limit_bytes = 0;
  std::string folder;  // Where a backup goes, on the store's host.
  std::string worker;  // The name of the worker, or of its key, whose results to trace or purge.
  HF_FIELDS(MaintainStore, task, has_limit, limit_bytes, folder, worker);
};

// Describes the store after a task, and says what the task did.
struct StoreReport {
  int64_t blobs = 0;
  int64_t bytes = 0;
  int64_t pinned_bytes = 0;
  int64_t limit_bytes = 0;
  int64_t disk_bytes = 0;
  int64_t results = 0;
  int64_t batches = 0;
  int64_t dropped_blobs = 0;
  int64_t dropped_bytes = 0;
  int64_t dropped_results = 0;
  int64_t damaged = 0;          // This counts both blobs and results.
  int64_t suspect_results = 0;  // The worker's own results, and all that may be built on them.
  std::vector<Digest> traced;   // The keys of the worker's own results, up to a limit.
  HF_FIELDS(StoreReport, blobs, bytes, pinned_bytes, limit_bytes, disk_bytes, results, batches, dropped_blobs,
            dropped_bytes, dropped_results, damaged, suspect_results, traced);
};

}  // namespace hlofarm::protocol
