#include "runtime/cpu/team.h"

#include <immintrin.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <climits>

namespace hlofarm::runtime {
namespace {

// This bridges the gap between two steps. Spinning for longer would keep a core from a thread that has work.
constexpr std::chrono::microseconds kSpinTime{100};

}  // namespace

void Team::Counter::Notify() {
  if (sleepers_ > 0) syscall(SYS_futex, &value_, FUTEX_WAKE_PRIVATE, INT_MAX);
}

void Team::Counter::WaitWhile(uint32_t seen) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (value_ == seen && std::chrono::steady_clock::now() < deadline) _mm_pause();
  while (value_ == seen) {
    ++sleepers_;
    syscall(SYS_futex, &value_, FUTEX_WAIT_PRIVATE, seen, nullptr);
    --sleepers_;
  }
}

Team::Team(int helpers) {
  for (int number = 1; number <= helpers; ++number) threads_.emplace_back([this, number] { Help(number); });
}

Team::~Team() {
  stops_ = true;
  announcements_.Add(1);
  announcements_.Notify();
  for (std::thread& thread : threads_) thread.join();
}

void Team::Run(absl::FunctionRef<void(int)> task) {
  leader_cpu_ = sched_getcpu();
  task_ = &task;
  announcements_.Add(1);
  announcements_.Notify();
  task(0);
  // A helper counts itself before it reads the task, so either it sees none or the leader sees it.
  task_ = nullptr;
  while (const uint32_t busy = busy_helpers_.value()) busy_helpers_.WaitWhile(busy);
}

void Team::Help(int number) {
  for (uint32_t seen = announcements_.value(); !stops_; seen = announcements_.value()) {
    if (task_ != nullptr) {
      LeaveCpu(leader_cpu_);
      busy_helpers_.Add(1);
      if (const auto* task = task_.load()) (*task)(number);
      if (busy_helpers_.Add(-1) == 0) busy_helpers_.Notify();
    }
    announcements_.WaitWhile(seen);
  }
}

void LeaveCpu(int cpu) {
  cpu_set_t allowed;
  if (sched_getcpu() != cpu || sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(cpu, &others);
  if (sched_setaffinity(0, sizeof(others), &others) == 0) sched_setaffinity(0, sizeof(allowed), &allowed);
}

}  // namespace hlofarm::runtime
