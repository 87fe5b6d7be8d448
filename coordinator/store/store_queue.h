#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "storage/store.h"

namespace hlofarm {

// Store calls that the coordinator's loop posts and others carry out, so that a slow disk never holds up the sockets.
// In production each lane has a thread; a simulation works them off when it likes.
class StoreQueue {
 public:
  enum Lane : uint8_t { kOrdered, kReading };

  explicit StoreQueue(std::unique_ptr<Store> store) : store_(std::move(store)) {}

  // `work` takes the store and returns a Status or a StatusOr. `then` gets that, in the order of posting, and once
  // every write so far is synced. `work` is destroyed on the lane's thread, `then` on the caller's.
  template <typename Work, typename Then>
  void Post(Work work, Then then, Lane lane = kOrdered) {
    using Result = std::invoke_result_t<Work, Store&>;
    auto result = std::make_shared<Result>();
    Push(lane, {[work = std::move(work), result](Store& store) { *result = work(store); },
                [then = std::move(then), result](const absl::Status& synced) {
                  then(synced.ok() ? std::move(*result) : Result(synced));
                }});
  }
  // For work that takes a const store. It passes the other calls, and so goes on while writes are stalled.
  template <typename Work, typename Then>
  void PostRead(Work work, Then then) {
    Post([work = std::move(work)](const Store& store) { return work(store); }, std::move(then), kReading);
  }
  void RunContinuations();
  const Store& store() const { return *store_; }

  bool HasWork(Lane lane);
  // False once the queue is closed and the lane is empty.
  bool AwaitWork(Lane lane);
  // Carries out at least one call. One thread at a time for each lane.
  void Work(Lane lane);
  void Close();

 private:
  struct Task {
    std::function<void(Store&)> work;
    std::function<void(const absl::Status&)> then;
    absl::Status synced;
  };

  void Push(Lane lane, Task task);

  std::unique_ptr<Store> store_;
  std::mutex mutex_;
  std::array<std::condition_variable, 2> posted_;
  std::array<std::deque<Task>, 2> waiting_;
  std::vector<Task> finished_;
  bool closed_ = false;
};

}  // namespace hlofarm
