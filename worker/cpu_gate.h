#pragma once

#include "absl/cleanup/cleanup.h"
#include "base/mutex.h"

namespace hlofarm::worker {

// Lets a worker's jobs share the CPUs, except that a job that measures on them runs alone. No new job starts while
// such a job is waiting, so it cannot starve. Thread-safe.
class CpuGate {
 public:
  // Waits for a job's turn, which lasts until the result is destroyed.
  [[nodiscard]] auto AwaitTurn(bool is_exclusive) {
    const MutexLock lock(mutex_);
    while (is_closed_) changed_.wait(mutex_);
    is_closed_ = is_exclusive;
    while (is_exclusive && running_ > 0) changed_.wait(mutex_);
    ++running_;
    return absl::Cleanup([this, is_exclusive] {
      const MutexLock end_lock(mutex_);
      --running_;
      if (is_exclusive) is_closed_ = false;
      changed_.notify_all();
    });
  }

 private:
  Mutex mutex_;
  ConditionVariable changed_;
  int running_ ABSL_GUARDED_BY(mutex_) = 0;
  bool is_closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace hlofarm::worker
