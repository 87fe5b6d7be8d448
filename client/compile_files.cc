#include "client/compile_files.h"

#include <thread>

#include "base/file.h"
#include "base/stopwatch.h"
#include "options/compile_options.h"

namespace hlofarm::client {
namespace {

// The limit on the total size of the models in flight. A larger model is compiled alone.
constexpr int64_t kMaxModelBytesInFlight = 192 << 20;

// Hands out tasks to several threads, and remembers the first failure of the farm. Thread-safe.
class TaskQueue {
 public:
  struct Claim {
    size_t index;
    int64_t bytes;
  };

  explicit TaskQueue(const std::vector<ModelTask>& tasks) : tasks_(tasks) {}

  // Waits until the next model fits within the limit. Returns nothing once all tasks are taken.
  std::optional<Claim> ClaimNext() {
    const MutexLock turn(claim_mutex_);
    if (next_ == tasks_.size()) return std::nullopt;
    std::error_code error;
    const auto size = static_cast<int64_t>(std::filesystem::file_size(tasks_[next_].model, error));
    const Claim claim{.index = next_++, .bytes = error ? 0 : size};
    const MutexLock lock(mutex_);
    while (bytes_in_flight_ > 0 && bytes_in_flight_ + claim.bytes > kMaxModelBytesInFlight) released_.wait(mutex_);
    bytes_in_flight_ += claim.bytes;
    return claim;
  }

  void Release(const Claim& claim) {
    const MutexLock lock(mutex_);
    bytes_in_flight_ -= claim.bytes;
    released_.notify_one();
  }

  // Cancels the calls of all threads, and returns Cancelled.
  absl::Status GiveUp(const absl::Status& farm_error) {
    const MutexLock lock(mutex_);
    farm_error_.Update(farm_error);
    given_up_.Raise();
    return absl::CancelledError();
  }

  const Alarm& given_up() const { return given_up_; }
  absl::Status farm_error() {
    const MutexLock lock(mutex_);
    return farm_error_;
  }

 private:
  const std::vector<ModelTask>& tasks_;
  Alarm given_up_;
  Mutex claim_mutex_;  // It is held during the wait, so that small models cannot starve a large one.
  size_t next_ ABSL_GUARDED_BY(claim_mutex_) = 0;
  Mutex mutex_;
  ConditionVariable released_;
  int64_t bytes_in_flight_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status farm_error_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::vector<ModelOutcome> CompileFiles(FarmConnection& farm, const std::vector<ModelTask>& tasks,
                                       PartialFiles& partial_files, const CompileCallbacks& callbacks) {
  TaskQueue queue(tasks);
  // Returns Cancelled if the farm has failed. The client opens late, so that an unreadable model starts no farm.
  const auto compile = [&](size_t index, std::unique_ptr<FarmClient>& client) -> absl::StatusOr<protocol::Compiled> {
    if (queue.given_up().raised()) return absl::CancelledError();
    const ModelTask& task = tasks[index];
    HF_ASSIGN_OR_RETURN(std::string text, ReadFile(task.model, options::kMaxModelBytes));
    if (client == nullptr) {
      auto opened = FarmClient::Open(farm, queue.given_up());
      if (!opened.ok()) return queue.GiveUp(opened.status());
      client = *std::move(opened);
    }
    absl::StatusOr<protocol::Compiled> compiled =
        client->Compile(task.request, protocol::Bytes(std::move(text)), FileSink(task.artifact, partial_files),
                        [&](const protocol::Progress& progress) { callbacks.on_progress(index, progress); });
    if (IsFarmUnreachable(compiled.status())) return queue.GiveUp(compiled.status());
    return compiled;
  };

  std::vector<ModelOutcome> outcomes(tasks.size());
  const auto work = [&] {
    std::unique_ptr<FarmClient> client;
    while (const std::optional<TaskQueue::Claim> claim = queue.ClaimNext()) {
      const ModelTask& task = tasks[claim->index];
      const Stopwatch stopwatch;
      ModelOutcome& outcome = outcomes[claim->index];
      outcome = {.model = task.model, .artifact = task.artifact, .compiled = compile(claim->index, client)};
      outcome.seconds = stopwatch.Seconds();
      outcome.is_farm_error = absl::IsCancelled(outcome.compiled.status());
      if (outcome.is_farm_error) outcome.compiled = queue.farm_error();
      queue.Release(*claim);
      callbacks.on_finished(claim->index, outcome);
    }
  };
  std::vector<std::thread> threads;
  for (size_t i = 1; i < std::min<size_t>(tasks.size(), farm.max_models_in_flight()); ++i) threads.emplace_back(work);
  work();
  for (std::thread& thread : threads) thread.join();
  return outcomes;
}

}  // namespace hlofarm::client
