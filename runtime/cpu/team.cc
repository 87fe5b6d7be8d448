#include "runtime/cpu/team.h"

#include <immintrin.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <climits>

namespace hlofarm::runtime {
namespace {

// This bridges the gap between two steps. Spinning for longer would keep a core from a thread that has work.
constexpr std::chrono::microseconds kSpinTime{100};
// This is a small part of the time for which another process may hold a CPU.
constexpr timespec kTimeBetweenLooks{.tv_nsec = 300'000};

bool IsRunning(pthread_t thread) {
  clockid_t clock{};
  timespec before{};
  timespec after{};
  return pthread_getcpuclockid(thread, &clock) != 0 || clock_gettime(clock, &before) != 0 ||
         clock_gettime(clock, &after) != 0 || before.tv_nsec != after.tv_nsec;
}

// Moves a thread to one of the allowed CPUs that `narrow` leaves, if there is any, and then allows them all again.
void Move(pthread_t thread, absl::FunctionRef<void(cpu_set_t&)> narrow) {
  cpu_set_t allowed;
  if (pthread_getaffinity_np(thread, sizeof(allowed), &allowed) != 0) return;
  cpu_set_t wanted = allowed;
  narrow(wanted);
  if (pthread_setaffinity_np(thread, sizeof(wanted), &wanted) == 0)
    pthread_setaffinity_np(thread, sizeof(allowed), &allowed);
}

}  // namespace

void Team::Counter::Notify() {
  if (sleepers_ > 0) syscall(SYS_futex, &value_, FUTEX_WAKE_PRIVATE, INT_MAX);
}

bool Team::Counter::SpinWhile(uint32_t seen) const {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (value_ == seen && std::chrono::steady_clock::now() < deadline) _mm_pause();
  return value_ != seen;
}

void Team::Counter::SleepWhile(uint32_t seen, const timespec* limit) {
  ++sleepers_;
  syscall(SYS_futex, &value_, FUTEX_WAIT_PRIVATE, seen, limit);
  --sleepers_;
}

Team::Team(int helpers) : helpers_(helpers) {
  for (int i = 0; i < helpers; ++i) helpers_[i].thread = std::thread([this, i] { Help(i + 1); });
}

Team::~Team() {
  stops_ = true;
  announcements_.Add(1);
  announcements_.Notify();
  for (Helper& helper : helpers_) helper.thread.join();
}

void Team::Run(absl::FunctionRef<void(int)> task) {
  leader_cpu_ = sched_getcpu();
  task_ = &task;
  announcements_.Add(1);
  announcements_.Notify();
  task(0);
  // A helper counts itself before it reads the task, so either it sees none or the leader sees it.
  task_ = nullptr;
  while (const uint32_t busy = busy_helpers_.value()) {
    if (busy_helpers_.SpinWhile(busy)) continue;
    LendCpu();
    busy_helpers_.SleepWhile(busy, &kTimeBetweenLooks);
  }
}

// Linux is slow to move a helper that has lost its CPU in the middle of a task, even to an idle one.
void Team::LendCpu() {
  const auto stalled = std::ranges::find_if(
      helpers_, [](Helper& helper) { return helper.is_busy && !IsRunning(helper.thread.native_handle()); });
  if (stalled == helpers_.end()) return;
  const int cpu = sched_getcpu();
  Move(stalled->thread.native_handle(), [&](cpu_set_t& cpus) {
    const bool is_allowed = CPU_ISSET(cpu, &cpus);
    CPU_ZERO(&cpus);
    if (is_allowed) CPU_SET(cpu, &cpus);
  });
}

void Team::Help(int number) {
  for (uint32_t seen = announcements_.value(); !stops_; seen = announcements_.value()) {
    if (task_ != nullptr) {
      LeaveCpu(leader_cpu_);
      busy_helpers_.Add(1);
      helpers_[number - 1].is_busy = true;
      if (const auto* task = task_.load()) (*task)(number);
      helpers_[number - 1].is_busy = false;
      if (busy_helpers_.Add(-1) == 0) busy_helpers_.Notify();
    }
    if (announcements_.SpinWhile(seen)) continue;
    while (announcements_.value() == seen) announcements_.SleepWhile(seen);
  }
}

void LeaveCpu(int cpu) {
  if (sched_getcpu() == cpu) Move(pthread_self(), [&](cpu_set_t& cpus) { CPU_CLR(cpu, &cpus); });
}

}  // namespace hlofarm::runtime
