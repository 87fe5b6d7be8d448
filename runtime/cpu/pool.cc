#include "runtime/cpu/pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <future>
#include <memory>
#include <thread>
#include <tuple>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/container/fixed_array.h"
#include "base/host.h"
#include "base/mutex.h"
#include "base/shape.h"
#include "runtime/cpu/team.h"
#include "runtime/shared_library.h"

namespace hlofarm::runtime {
namespace {

// The functions are declared here, since Clang's own -fopenmp and its header belong to another OpenMP library.
struct OpenMp {
  void (*GOMP_parallel)(void (*function)(void*), void* data, unsigned threads, unsigned flags) = nullptr;
  int (*omp_get_dynamic)() = nullptr;
  int (*omp_get_max_active_levels)() = nullptr;
  int (*omp_get_max_threads)() = nullptr;
  int (*omp_get_proc_bind)() = nullptr;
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
  HF_FIND_FUNCTION(omp_get_proc_bind)
  HF_FIND_FUNCTION(omp_get_thread_limit)
  HF_FIND_FUNCTION(omp_get_thread_num)
  HF_FIND_FUNCTION(omp_in_parallel)
  HF_FIND_FUNCTION(omp_set_dynamic)
  HF_FIND_FUNCTION(omp_set_num_threads)
  table.threads = std::getenv("OMP_NUM_THREADS") != nullptr ? table.omp_get_max_threads() : cpus;
  return table;
}

const absl::StatusOr<OpenMp>& Library() { return OpenOnce<OpenLibrary>(); }

// A share is cut into at most this many chunks. More would even out the threads better, but `work` has set-up costs.
constexpr int64_t kChunksInShare = 8;
// OpenMP's threads spin after a library's step, and waking ours beside them would cost more than it gains.
constexpr int kLoopsAfterLibrary = 4;

// One call of ParallelFor. Each thread has a contiguous share, the same in every loop of one size, so that it finds its
// data in its own cache. It takes chunks of that first, and then whatever is left of the others.
class Loop {
 public:
  Loop(int64_t count, int64_t grain, absl::FunctionRef<void(int64_t, int64_t)> work)
      : count_(count), work_(work), shares_(std::min<int64_t>(CeilDiv(count, grain), PoolThreads())) {
    chunk_ = std::max(grain, CeilDiv(count, kChunksInShare * std::ssize(shares_)));
    for (int64_t share = 0; share < std::ssize(shares_); ++share) shares_[share].next = Start(share);
  }

  void Work(int thread) {
    if (thread >= std::ssize(shares_)) return;
    // The host program may have started the threads in another floating-point mode.
    const StandardFloatMode mode;
    const SingleThreaded single;
    for (int64_t turn = 0; turn < std::ssize(shares_); ++turn) {
      const int64_t share = (thread + turn) % std::ssize(shares_);
      const int64_t end = Start(share + 1);
      std::atomic<int64_t>& next = shares_[share].next;
      while (next < end) {
        const int64_t begin = next.fetch_add(chunk_);
        if (begin < end) work_(begin, std::min(begin + chunk_, end));
      }
    }
  }

 private:
  struct alignas(64) Share {
    std::atomic<int64_t> next;
  };

  int64_t Start(int64_t share) const {
    return count_ / std::ssize(shares_) * share + std::min(share, count_ % std::ssize(shares_));
  }

  int64_t count_;
  absl::FunctionRef<void(int64_t, int64_t)> work_;
  absl::FixedArray<Share, 16> shares_;
  int64_t chunk_;
};

thread_local std::unique_ptr<Team> team;
thread_local int loops_left_on_openmp = 0;

void RunOnTeam(Loop& loop) {
  const int helpers = PoolThreads() - 1;
  if (!team || team->helpers() != helpers) team = std::make_unique<Team>(helpers);
  team->Run([&](int thread) { loop.Work(thread); });
}

void RunOnOpenMp(Loop& loop) {
  auto task = [&, leader_cpu = sched_getcpu()] {
    const int thread = Library()->omp_get_thread_num();
    if (thread > 0) LeaveCpu(leader_cpu);
    loop.Work(thread);
  };
  // The whole team always runs, since libgomp ends the threads that a smaller team leaves out and must restart them.
  Library()->GOMP_parallel([](void* data) { (*static_cast<decltype(task)*>(data))(); }, &task, PoolThreads(), 0);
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
  std::ignore = team.release();  // Its threads are gone, so it cannot be destroyed.
}

// This runs at load, since the host program may start an OpenMP team and fork before it ever calls the runtime.
[[gnu::constructor]] void WatchForks() { HF_CHECK(pthread_atfork(BeforeFork, InParent, InChild) == 0); }

}  // namespace

absl::Status OpenPool() { return Library().status(); }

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

SingleThreaded::SingleThreaded() { Library()->omp_set_num_threads(1); }
SingleThreaded::~SingleThreaded() { Library()->omp_set_num_threads(saved_); }

void ParallelFor(int64_t count, int64_t grain, absl::FunctionRef<void(int64_t, int64_t)> work) {
  if (count == 0) return;
  if (count <= grain || PoolThreads() == 1) return work(0, count);
  Loop loop(count, grain, work);
  // Only OpenMP knows where OMP_PROC_BIND wants its threads.
  if (loops_left_on_openmp == 0 && Library()->omp_get_proc_bind() == 0) return RunOnTeam(loop);
  loops_left_on_openmp = std::max(loops_left_on_openmp - 1, 0);
  RunOnOpenMp(loop);
}

void NoteOpenMpStep() { loops_left_on_openmp = kLoopsAfterLibrary; }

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
