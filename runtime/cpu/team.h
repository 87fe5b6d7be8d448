// The threads that help one other thread with its parallel loops.
#pragma once

#include <atomic>
#include <cstdint>
#include <ctime>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"

namespace hlofarm::runtime {

// Unlike a team of OpenMP, it has no barrier: the leader waits only for the helpers that have joined its task. One
// whose core is busy with another process therefore delays nothing. Only the thread that made the team may use it.
class Team {
 public:
  explicit Team(int helpers);
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team();

  int helpers() const { return static_cast<int>(helpers_.size()); }

  // Calls `task(0)`, and `task(i)` on each helper i, from 1 on, that arrives before that call returns. The leader's
  // call must therefore do whatever the others leave undone.
  void Run(absl::FunctionRef<void(int)> task);

 private:
  // A number that threads can wait on.
  class alignas(64) Counter {
   public:
    uint32_t value() const { return value_; }
    uint32_t Add(int change) { return value_ += change; }
    // Wakes those who wait, if there are any.
    void Notify();
    // Returns whether the value has changed within a short time.
    bool SpinWhile(uint32_t seen) const;
    // It may return early. Without a limit, it sleeps until Notify.
    void SleepWhile(uint32_t seen, const timespec* limit = nullptr);

   private:
    std::atomic<uint32_t> value_ = 0;
    std::atomic<int> sleepers_ = 0;
  };

  struct alignas(64) Helper {
    std::thread thread;
    std::atomic<bool> is_busy = false;
  };

  void Help(int number);
  void LendCpu();

  Counter announcements_;
  Counter busy_helpers_;
  std::atomic<const absl::FunctionRef<void(int)>*> task_ = nullptr;
  std::atomic<int> leader_cpu_ = -1;
  std::atomic<bool> stops_ = false;
  std::vector<Helper> helpers_;
};

// Moves the calling thread to another CPU, if it is on that one. Linux often wakes a thread on its waker's CPU, and is
// slow to separate the two.
void LeaveCpu(int cpu);

}  // namespace hlofarm::runtime
