#pragma once

#include "base/mutex.h"

namespace hlofarm::worker {

// Lets a worker's jobs share the CPUs, except that a job that measures on them runs alone. No new job starts while
// such a job is waiting, so it cannot starve. Thread-safe.
class CpuGate {
 public:
  // Waits for a job's turn, and holds it for a scope.
  class Turn {
   public:
    Turn(CpuGate& gate, bool is_exclusive) : gate_(gate), is_exclusive_(is_exclusive) {
      const MutexLock lock(gate_.mutex_);
      while (gate_.is_closed_) gate_.changed_.wait(gate_.mutex_);
      gate_.is_closed_ = is_exclusive;
      while (is_exclusive && gate_.running_ > 0) gate_.changed_.wait(gate_.mutex_);
      ++gate_.running_;
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() {
      const MutexLock lock(gate_.mutex_);
      --gate_.running_;
      if (is_exclusive_) gate_.is_closed_ = false;
      gate_.changed_.notify_all();
    }

   private:
    CpuGate& gate_;
    const bool is_exclusive_;
  };

 private:
  Mutex mutex_;
  ConditionVariable changed_;
  int running_ ABSL_GUARDED_BY(mutex_) = 0;
  bool is_closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace hlofarm::worker
