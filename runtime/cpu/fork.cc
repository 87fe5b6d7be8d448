#include "runtime/cpu/fork.h"

#include <pthread.h>

#include <future>
#include <thread>
#include <utility>

#include "base/mutex.h"

namespace hlofarm::runtime {
namespace {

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

ForkBlocker::ForkBlocker() { pthread_rwlock_rdlock(&fork_lock); }
ForkBlocker::~ForkBlocker() { pthread_rwlock_unlock(&fork_lock); }

absl::Status CallWithLiveTeam(absl::FunctionRef<absl::Status()> work) {
  if (!came_through_fork) return work();
  if (proxy == nullptr) proxy = new ProxyThread;
  return proxy->Call(work);
}

}  // namespace hlofarm::runtime
