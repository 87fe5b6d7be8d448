// The threads that run kernels. They are the runtime's own (see team.h), except next to a step of Debian's oneDNN. That
// runs on GNU OpenMP's threads, and ours would fight those for the cores.
#pragma once

#include <xmmintrin.h>

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "base/status.h"

namespace hlofarm::runtime {

// Loads OpenMP with the pool's settings. Call it before loading a library that would load OpenMP itself.
absl::Status OpenPool();
// A thread must call this before it uses the functions below or a library that runs on OpenMP. Such a library divides
// its work among the threads that it asks for, so this makes it ask for exactly as many as OpenMP will grant here.
absl::Status EnterPool();
// Calls `work` after EnterPool and in the standard floating-point mode, and then restores the thread's settings. Forks
// wait meanwhile, so that a child inherits no held lock and no half-made plan. It works in a forked child too, where
// only the forking thread lives on. Calls must not nest.
absl::Status BorrowForPool(absl::FunctionRef<absl::Status()> work);

// Returns OMP_NUM_THREADS if it is set, else the CPUs that this process may use, but no more than OMP_THREAD_LIMIT. It
// is 1 inside a parallel region. A step must run with as many as it was bound with.
int PoolThreads();

// While it exists, the loops and libraries that the thread calls stay on that thread. So it is within ParallelFor.
class SingleThreaded {
 public:
  SingleThreaded();
  SingleThreaded(const SingleThreaded&) = delete;
  SingleThreaded& operator=(const SingleThreaded&) = delete;
  ~SingleThreaded();

 private:
  const int saved_ = PoolThreads();
};

// While it exists, the thread rounds to nearest, keeps denormals and traps nothing.
class StandardFloatMode {
 public:
  StandardFloatMode() { _mm_setcsr(_MM_MASK_MASK); }
  StandardFloatMode(const StandardFloatMode&) = delete;
  StandardFloatMode& operator=(const StandardFloatMode&) = delete;
  ~StandardFloatMode() { _mm_setcsr(saved_); }

 private:
  const unsigned saved_ = _mm_getcsr();
};

// Cuts the items from 0 up to `count` into a few ranges for each thread, and calls `work(begin, end)` on each.
// Whichever thread is free takes a range, so calls must not wait for each other. It uses one thread for every `grain`
// items at most, so it wakes none for `grain` items or fewer.
void ParallelFor(int64_t count, int64_t grain, absl::FunctionRef<void(int64_t, int64_t)> work);

// Says that a library has just run on OpenMP's threads, so that the next few loops use those too.
void NoteOpenMpStep();

// Like ParallelFor, but calls `work` on each item, and returns one of its errors.
absl::Status TryEachInParallel(int64_t count, int64_t grain, absl::FunctionRef<absl::Status(int64_t)> work);

}  // namespace hlofarm::runtime
