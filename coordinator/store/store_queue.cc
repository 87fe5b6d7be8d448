#include "coordinator/store/store_queue.h"

#include <vector>

namespace hlofarm {
namespace {

constexpr size_t kMaxTasksPerSync = 256;

}  // namespace

void StoreQueue::Push(Lane lane, Task task) {
  {
    const std::lock_guard lock(mutex_);
    waiting_[lane].push_back(std::move(task));
  }
  posted_[lane].notify_one();
}

void StoreQueue::RunContinuations() {
  std::vector<Task> tasks;
  {
    const std::lock_guard lock(mutex_);
    tasks.swap(finished_);
  }
  for (const Task& task : tasks) task.then(task.synced);
}

bool StoreQueue::HasWork(Lane lane) {
  const std::lock_guard lock(mutex_);
  return !waiting_[lane].empty();
}

bool StoreQueue::AwaitWork(Lane lane) {
  std::unique_lock lock(mutex_);
  posted_[lane].wait(lock, [&] { return closed_ || !waiting_[lane].empty(); });
  return !waiting_[lane].empty();
}

void StoreQueue::Work(Lane lane) {
  std::deque<Task>& waiting = waiting_[lane];
  std::vector<Task> done;
  std::unique_lock lock(mutex_);
  // Writes that arrive together share one sync.
  do {
    done.push_back(std::move(waiting.front()));
    waiting.pop_front();
    lock.unlock();
    std::exchange(done.back().work, {})(*store_);
    lock.lock();
  } while (lane == kOrdered && store_->needs_sync() && !waiting.empty() && done.size() < kMaxTasksPerSync);
  lock.unlock();
  const absl::Status synced = lane == kOrdered ? store_->Sync() : absl::OkStatus();
  lock.lock();
  for (Task& task : done) {
    task.synced = synced;
    finished_.push_back(std::move(task));
  }
}

void StoreQueue::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  for (std::condition_variable& posted : posted_) posted.notify_all();
}

}  // namespace hlofarm
