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
  void RunContinuations();
  const storage::Store& store() const { return *store_; }

  bool HasWork(Lane lane);
  // Blocks until the lane has work. Returns false once the queue is closed and the lane is empty.
  bool AwaitWork(Lane lane);
  // Runs at least one call. The lane must have work, and only one thread at a time may run it.
  void Work(Lane lane);
  void Close();

 private:
  struct Task {
    std::function<void(storage::Store&)> work;
    std::function<void(const absl::Status&)> then;
    absl::Status synced;
  };

  void Push(Lane lane, Task task);

  std::unique_ptr<storage::Store> store_;
  Mutex mutex_;
  std::array<ConditionVariable, kLanes> posted_;
  std::array<std::deque<Task>, kLanes> waiting_ ABSL_GUARDED_BY(mutex_);
  std::vector<Task> finished_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace hlofarm::coordinator
