#include "runtime/cpu/pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <future>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "base/host.h"
#include "base/mutex.h"
#include "runtime/shared_library.h"

namespace hlofarm::runtime {
namespace {

// The functions are declared here, since Clang's own -fopenmp and its header belong to another OpenMP library.
struct OpenMp {
  void (*GOMP_parallel)(void (*function)(void*), void* data, unsigned threads, unsigned flags) = nullptr;
  int (*omp_get_dynamic)() = nullptr;
  int (*omp_get_max_active_levels)() = nullptr;
  int (*omp_get_max_threads)() = nullptr;
  int (*omp_get_num_threads)() = nullptr;
  int (*omp_get_thread_limit)() = nullptr;
  int (*omp_get_thread_num)() = nullptr;
  int (*omp_in_parallel)() = nullptr;
  void (*omp_set_dynamic)(int dynamic) = nullptr;
  void (*omp_set_num_threads)(int threads) = nullptr;
  int threads = 1;
};

absl::StatusOr<OpenMp> OpenLibrary() {
  // By default an idle thread spins for milliseconds. When another process takes a core, two of ours share one and
  // every step then waits that long. libgomp takes this setting only from the environment, as it loads.
  const bool sets_spins = std::getenv("OMP_WAIT_POLICY") == nullptr && std::getenv("GOMP_SPINCOUNT") == nullptr;
  if (sets_spins) setenv("GOMP_SPINCOUNT", "3000", /*replace=*/0);
  const absl::Cleanup restore = [&] {
    if (sets_spins) unsetenv("GOMP_SPINCOUNT");
  };
  // The CPUs are counted first: under OMP_PROC_BIND, loading libgomp binds this thread to one CPU.
  const int cpus = UsableCpus();
  HF_ASSIGN_OR_RETURN(const SharedLibrary library,
                      SharedLibrary::Open({"libgomp.so.1"}, "install GNU OpenMP (Debian's package libgomp1)"));
  OpenMp table;
  HF_FIND_FUNCTION(GOMP_parallel)
  HF_FIND_FUNCTION(omp_get_dynamic)
  HF_FIND_FUNCTION(omp_get_max_active_levels)
  HF_FIND_FUNCTION(omp_get_max_threads)
  HF_FIND_FUNCTION(omp_get_num_threads)
  HF_FIND_FUNCTION(omp_get_thread_limit)
  HF_FIND_FUNCTION(omp_get_thread_num)
  HF_FIND_FUNCTION(omp_in_parallel)
  HF_FIND_FUNCTION(omp_set_dynamic)
  HF_FIND_FUNCTION(omp_set_num_threads)
  table.threads = std::getenv("OMP_NUM_THREADS") != nullptr ? table.omp_get_max_threads() : cpus;
  return table;
}

const absl::StatusOr<OpenMp>& Library() { return OpenOnce<OpenLibrary>(); }

// One call of ParallelFor, which the threads of a team share.
struct Loop {
  int64_t count;
  int64_t max_parts;
  absl::FunctionRef<void(int64_t, int64_t)> work;
  int leader_cpu = sched_getcpu();
};

// Linux often wakes a thread on its waker's CPU, and is slow to separate the two. Until then each parallel step waits
// for a spin to end, which takes a hundred times as long as a small kernel.
void LeaveCpu(int cpu) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(cpu, &others);
  if (sched_setaffinity(0, sizeof(others), &others) == 0) sched_setaffinity(0, sizeof(allowed), &allowed);
}

void RunPart(void* data) {
  const Loop& loop = *static_cast<const Loop*>(data);
  const int64_t parts = std::min<int64_t>(loop.max_parts, Library()->omp_get_num_threads());
  const auto start = [&](int64_t part) { return loop.count / parts * part + std::min(part, loop.count % parts); };
  const int part = Library()->omp_get_thread_num();
  if (part > 0 && sched_getcpu() == loop.leader_cpu) LeaveCpu(loop.leader_cpu);
  // The host program may have started these threads in another floating-point mode.
  const StandardFloatMode mode;
  if (part < parts) loop.work(start(part), start(part + 1));
}

// Runs the tasks of one other thread. It is never destroyed, and ends with the process.
class ProxyThread {
 public:
  ProxyThread() {
    std::thread([this] {
      while (true) TakeTask()();
    }).detach();
  }

  absl::Status Call(absl::FunctionRef<absl::Status()> work) {
    MutexLock lock(mutex_);
    task_ = Task(work);
    std::future<absl::Status> result = task_.get_future();
    lock.unlock();
    has_task_.notify_one();
    return result.get();
  }

 private:
  using Task = std::packaged_task<absl::Status()>;

  Task TakeTask() {
    const MutexLock lock(mutex_);
    while (!task_.valid()) has_task_.wait(mutex_);
    return std::exchange(task_, {});
  }

  Mutex mutex_;
  ConditionVariable has_task_;
  Task task_ ABSL_GUARDED_BY(mutex_);
};

// Runs are the readers and a fork is the writer. The writer has priority, or threads that keep running would starve it.
pthread_rwlock_t fork_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
thread_local bool came_through_fork = false;
ProxyThread* proxy = nullptr;  // Only the thread that came through the fork uses it.

void BeforeFork() { pthread_rwlock_wrlock(&fork_lock); }
void InParent() { pthread_rwlock_unlock(&fork_lock); }
void InChild() {
  // The lock names the parent's thread as its owner, and may count waiters that are gone.
  fork_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
  came_through_fork = true;
  proxy = nullptr;
}

// This runs at load, since the host program may start an OpenMP team and fork before it ever calls the runtime.
[[gnu::constructor]] void WatchForks() { HF_CHECK(pthread_atfork(BeforeFork, InParent, InChild) == 0); }

}  // namespace

absl::Status EnterPool() {
  HF_RETURN_IF_ERROR(Library().status());
  const OpenMp& openmp = *Library();
  const bool is_alone = openmp.omp_in_parallel() != 0 || openmp.omp_get_max_active_levels() == 0;
  openmp.omp_set_num_threads(is_alone ? 1 : std::min(openmp.threads, openmp.omp_get_thread_limit()));
  openmp.omp_set_dynamic(0);
  return absl::OkStatus();
}

absl::Status BorrowForPool(absl::FunctionRef<absl::Status()> work) {
  const auto work_in_pool = [&] {
    // The caller's thread may flush denormals, as XLA's do.
    const StandardFloatMode mode;
    HF_RETURN_IF_ERROR(Library().status());
    const absl::Cleanup restore = [threads = PoolThreads(), is_dynamic = Library()->omp_get_dynamic()] {
      Library()->omp_set_num_threads(threads);
      Library()->omp_set_dynamic(is_dynamic);
    };
    HF_RETURN_IF_ERROR(EnterPool());
    return work();
  };
  pthread_rwlock_rdlock(&fork_lock);
  const absl::Cleanup unlock = [] { pthread_rwlock_unlock(&fork_lock); };
  if (!came_through_fork) return work_in_pool();
  // OpenMP would wait for the team that this thread had in the parent, so a new thread does the work.
  if (proxy == nullptr) proxy = new ProxyThread;
  return proxy->Call(work_in_pool);
}

int PoolThreads() { return Library()->omp_get_max_threads(); }

void ParallelFor(int64_t count, int64_t grain, absl::FunctionRef<void(int64_t, int64_t)> work) {
  if (count == 0) return;
  if (count <= grain || PoolThreads() == 1) return work(0, count);
  Loop loop{.count = count, .max_parts = (count - 1) / grain + 1, .work = work};
  // The whole team always runs, since libgomp ends the threads that a smaller team leaves out and must restart them.
  Library()->GOMP_parallel(RunPart, &loop, PoolThreads(), 0);
}

absl::Status TryEachInParallel(int64_t count, int64_t grain, absl::FunctionRef<absl::Status(int64_t)> work) {
  absl::Status status;
  Mutex status_mutex;
  ParallelFor(count, grain, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      if (const absl::Status error = work(item); !error.ok()) {
        const MutexLock lock(status_mutex);
        status.Update(error);
      }
    }
  });
  return status;
}

}  // namespace hlofarm::runtime
