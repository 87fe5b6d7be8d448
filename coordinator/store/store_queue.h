#pragma once

#include <array>
#include <deque>

#include "base/mutex.h"
#include "storage/store.h"

namespace hlofarm::coordinator {

// Runs store calls off the coordinator's event loop, so that a slow disk never blocks the socket. It is thread-safe.
// In production each lane has a thread. A simulation calls Work itself, at times of its own choosing.
class StoreQueue {
 public:
  enum Lane : uint8_t { kOrdered, kReadOnly, kLanes };

  explicit StoreQueue(std::unique_ptr<storage::Store> store) : store_(std::move(store)) {}

  // `work` takes the store and returns a Status or a StatusOr. `then` gets that, in the order of posting, and once
  // every write so far is synced. `work` is destroyed on the lane's thread, `then` on the caller's.
  template <typename Work, typename Callback>
  void Post(Work work, Callback then, Lane lane = kOrdered) {
    using Result = std::invoke_result_t<Work, storage::Store&>;
    auto result = std::make_shared<Result>();
    Push(lane, {[work = std::move(work), result](storage::Store& store) { *result = work(store); },
                [then = std::move(then), result](const absl::Status& synced) {
                  then(synced.ok() ? std::move(*result) : Result(synced));
                }});
  }
  // Posts work that only reads. It overtakes the ordered calls, and so runs while writes are stalled.
  template <typename Work, typename Callback>
  void PostRead(Work work, Callback then) {
    Post([work = std::move(work)](const storage::Store& store) { return work(store); }, std::move(then), kReadOnly);
  }
  void RunContinuations() {
    MutexLock lock(mutex_);
    const std::vector<Task> tasks = std::exchange(finished_, {});
    lock.unlock();
    for (const Task& task : tasks) task.then(task.synced);
  }
  const storage::Store& store() const { return *store_; }

  bool HasWork(Lane lane) {
    const MutexLock lock(mutex_);
    return !waiting_[lane].empty();
  }
  // Blocks until the lane has work. Returns false once the queue is closed and the lane is empty.
  bool AwaitWork(Lane lane) {
    const MutexLock lock(mutex_);
    while (!closed_ && waiting_[lane].empty()) posted_[lane].wait(mutex_);
    return !waiting_[lane].empty();
  }
  // Runs at least one call. The lane must have work, and only one thread at a time may run it.
  void Work(Lane lane) {
    constexpr size_t kMaxTasksPerSync = 256;
    std::vector<Task> done;
    MutexLock lock(mutex_);
    // Writes that arrive together share one sync, as in a group commit.
    do {
      done.push_back(std::move(waiting_[lane].front()));
      waiting_[lane].pop_front();
      lock.unlock();
      std::exchange(done.back().work, {})(*store_);
      lock.lock();
    } while (lane == kOrdered && store_->needs_sync() && !waiting_[lane].empty() && done.size() < kMaxTasksPerSync);
    lock.unlock();
    const absl::Status synced = lane == kOrdered ? store_->Sync() : absl::OkStatus();
    lock.lock();
    for (Task& task : done) {
      task.synced = synced;
      finished_.push_back(std::move(task));
    }
  }
  void Close() {
    const MutexLock lock(mutex_);
    closed_ = true;
    for (ConditionVariable& posted : posted_) posted.notify_all();
  }

 private:
  struct Task {
    std::function<void(storage::Store&)> work;
    std::function<void(const absl::Status&)> then;
    absl::Status synced;
  };

  void Push(Lane lane, Task task) {
    MutexLock lock(mutex_);
    waiting_[lane].push_back(std::move(task));
    lock.unlock();
    posted_[lane].notify_one();
  }

  std::unique_ptr<storage::Store> store_;
  Mutex mutex_;
  std::array<ConditionVariable, kLanes> posted_;
  std::array<std::deque<Task>, kLanes> waiting_ ABSL_GUARDED_BY(mutex_);
  std::vector<Task> finished_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace hlofarm::coordinator
