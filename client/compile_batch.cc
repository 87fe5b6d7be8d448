#include "client/compile_batch.h"

#include <condition_variable>
#include <thread>

#include "artifact/artifact.h"
#include "base/file.h"
#include "compiler/ir/limits.h"

namespace hlofarm {
namespace {

// Of the models in flight together. A larger one goes alone.
constexpr int64_t kMaxModelBytesAtOnce = 192 << 20;

Timeline TimelineOf(ModelOutcome& outcome) {
  Timeline timeline{.model = outcome.model, .seconds = outcome.seconds, .jobs = std::move(outcome.compiled->timeline)};
  // An artifact that went to a pipe cannot be read back.
  std::error_code error;
  if (!std::filesystem::is_regular_file(outcome.artifact, error)) return timeline;
  const std::string file = ReadFile(outcome.artifact).value_or("");
  timeline.artifact_digest = Digest::Of(file).Hex();
  if (const absl::StatusOr<Artifact> artifact = ReadArtifact(file); artifact.ok()) {
    for (const Routine& routine : artifact->routines) timeline.labels.push_back(routine.choice.computation);
  }
  return timeline;
}

class Batch {
 public:
  Batch(const std::vector<ModelTask>& tasks, const BatchFarm& farm, CompileReport& report, PartialFiles& partial_files)
      : tasks_(tasks), farm_(farm), report_(report), partial_files_(partial_files), timelines_(tasks.size()) {}

  // Each of several threads takes models until none is left.
  void Work() {
    std::optional<Session> session;
    while (const std::optional<Claim> claim = ClaimNext()) {
      const ModelTask& task = tasks_[claim->index];
      const Stopwatch stopwatch;
      ModelOutcome outcome{task.model, task.artifact};
      outcome.compiled = Compile(claim->index, session);
      outcome.seconds = stopwatch.Seconds();
      if (task.request.wants_timeline && outcome.compiled.ok()) timelines_[claim->index] = TimelineOf(outcome);
      Release(*claim, outcome);
      report_.Add(claim->index, std::move(outcome));
    }
    if (session) session->SayGoodbye();
  }

  ExitStatus exit_status() const {
    if (IsUnreachable(farm_error_)) return ExitStatus::kUnreachable;
    return any_failed_ ? ExitStatus::kFailed : ExitStatus::kDone;
  }
  const std::vector<Choice>& choices() const { return choices_; }
  std::vector<Timeline> TakeTimelines() {
    std::erase_if(timelines_, [](const Timeline& timeline) { return timeline.model.empty(); });
    return std::move(timelines_);
  }

 private:
  struct Claim {
    size_t index;
    int64_t bytes;
  };

  static bool IsUnreachable(const absl::Status& status) {
    return absl::IsUnavailable(status) || absl::IsPermissionDenied(status);
  }

  std::optional<Claim> ClaimNext() {
    const std::lock_guard turn(claim_mutex_);
    if (next_ == tasks_.size()) return std::nullopt;
    std::error_code error;
    const auto size = static_cast<int64_t>(std::filesystem::file_size(tasks_[next_].model, error));
    const Claim claim{next_++, error ? 0 : size};
    std::unique_lock lock(mutex_);
    released_.wait(lock,
                   [&] { return bytes_in_flight_ == 0 || bytes_in_flight_ + claim.bytes <= kMaxModelBytesAtOnce; });
    bytes_in_flight_ += claim.bytes;
    return claim;
  }

  void Release(const Claim& claim, ModelOutcome& outcome) {
    const std::lock_guard lock(mutex_);
    bytes_in_flight_ -= claim.bytes;
    released_.notify_one();
    any_failed_ |= !outcome.compiled.ok();
    if (outcome.compiled.ok()) {
      std::ranges::move(outcome.compiled->product.artifact.choices, std::back_inserter(choices_));
    }
    if (absl::IsCancelled(outcome.compiled.status())) {
      outcome.compiled = farm_error_;
      outcome.farm_at_fault = farm_.name;
    }
  }

  absl::Status GiveUp(const absl::Status& farm_error) {
    const std::lock_guard lock(mutex_);
    farm_error_.Update(farm_error);
    given_up_.Raise();
    return absl::CancelledError();
  }

  // Cancelled means that the farm has failed.
  absl::StatusOr<Compiled> Compile(size_t index, std::optional<Session>& session) {
    if (given_up_.raised()) return absl::CancelledError();
    const ModelTask& task = tasks_[index];
    HF_ASSIGN_OR_RETURN(std::string text, ReadFile(task.model, kMaxModelBytes));
    if (!session) {
      const absl::StatusOr<FarmAccess> access = farm_.access();
      absl::StatusOr<Session> opened = access.ok() ? Session::Open(*access, given_up_) : access.status();
      if (!opened.ok()) return GiveUp(opened.status());
      session = *std::move(opened);
    }
    absl::StatusOr<Compiled> compiled =
        CompileOnFarm(*session, task.request, Bytes(std::move(text)), task.artifact, partial_files_,
                      [&](const Progress& progress) { report_.ShowProgress(index, progress); });
    if (IsUnreachable(compiled.status())) return GiveUp(compiled.status());
    return compiled;
  }

  const std::vector<ModelTask>& tasks_;
  const BatchFarm& farm_;
  CompileReport& report_;
  PartialFiles& partial_files_;
  std::vector<Timeline> timelines_;  // One for each task, so that no two threads share one.
  Alarm given_up_;
  std::mutex claim_mutex_;  // Guards next_, and keeps small models from passing a large one for ever.
  size_t next_ = 0;
  std::mutex mutex_;  // Guards the rest.
  std::condition_variable released_;
  int64_t bytes_in_flight_ = 0;
  absl::Status farm_error_;
  bool any_failed_ = false;
  std::vector<Choice> choices_;
};

}  // namespace

BatchOutcome CompileBatch(const std::vector<ModelTask>& tasks, const BatchFarm& farm, CompileReport& report,
                          PartialFiles& partial_files) {
  Batch batch(tasks, farm, report, partial_files);
  std::vector<std::thread> helpers;
  for (size_t i = 1; i < std::min<size_t>(tasks.size(), farm.models_at_once); ++i) {
    helpers.emplace_back([&] { batch.Work(); });
  }
  batch.Work();
  for (std::thread& helper : helpers) helper.join();
  return {batch.exit_status(), batch.choices(), batch.TakeTimelines()};
}

}  // namespace hlofarm
