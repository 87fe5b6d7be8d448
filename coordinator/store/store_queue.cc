#include "coordinator/store/store_queue.h"

namespace hlofarm::coordinator {

void StoreQueue::Push(Lane lane, Task task) {
  MutexLock lock(mutex_);
  waiting_[lane].push_back(std::move(task));
  lock.unlock();
  posted_[lane].notify_one();
}

void StoreQueue::RunContinuations() {
  MutexLock lock(mutex_);
  const std::vector<Task> tasks = std::exchange(finished_, {});
  lock.unlock();
  for (const Task& task : tasks) task.then(task.synced);
}

bool StoreQueue::HasWork(Lane lane) {
  const MutexLock lock(mutex_);
  return !waiting_[lane].empty();
}

bool StoreQueue::AwaitWork(Lane lane) {
  const MutexLock lock(mutex_);
  while (!closed_ && waiting_[lane].empty()) posted_[lane].wait(mutex_);
  return !waiting_[lane].empty();
}

void StoreQueue::Work(Lane lane) {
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

void StoreQueue::Close() {
  const MutexLock lock(mutex_);
  closed_ = true;
  for (ConditionVariable& posted : posted_) posted.notify_all();
}

}  // namespace hlofarm::coordinator
