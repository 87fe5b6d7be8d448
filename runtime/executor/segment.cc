#include "runtime/executor/segment.h"

#include <algorithm>

#include "base/stopwatch.h"

namespace hlofarm::runtime {
namespace {

constexpr size_t kMaxPlacements = 8;
// Building a graph costs as much as several runs without one.
constexpr int kRunsWorthAGraph = 3;

// Times an action that cannot be part of a graph, by waiting for the device before and after it.
Action TimedAlone(Action action, Stream& stream, double& seconds) {
  return [action = std::move(action), &stream, &seconds] {
    HF_RETURN_IF_ERROR(stream.Wait());
    const Stopwatch stopwatch;
    HF_RETURN_IF_ERROR(action());
    HF_RETURN_IF_ERROR(stream.Wait());
    seconds += stopwatch.Seconds();
    return absl::OkStatus();
  };
}

}  // namespace

void Segment::Add(artifact::ComputationStep step, std::vector<artifact::Slice> buffers, double* seconds) {
  std::vector<std::byte*> nowhere(buffers.size());
  steps_.push_back({.step = std::move(step), .buffers = std::move(buffers), .addresses = std::move(nowhere)});
  if (seconds != nullptr) seconds_.push_back(seconds);
  is_combined_ =
      !has_effects_ && (seconds != nullptr || binder_.stream().device().kind() == options::DeviceKind::kCuda);
}

void Segment::UnbindMovedSteps() {
  for (LazyStep& step : steps_) {
    for (size_t i = 0; i < step.buffers.size(); ++i) {
      std::byte* const address = frame_.At(step.buffers[i]);
      if (std::exchange(step.addresses[i], address) != address) step.action = nullptr;
    }
  }
}

// Binding may overwrite a step's output, which an earlier step may still have to read, so no step is bound ahead.
absl::Status Segment::RunEachStep() {
  for (size_t i = 0; i < steps_.size(); ++i) {
    LazyStep& step = steps_[i];
    if (step.action == nullptr) {
      HF_ASSIGN_OR_RETURN(step.action, binder_.Bind(step.step, step.addresses));
      if (has_effects_ && !seconds_.empty()) step.action = TimedAlone(step.action, binder_.stream(), *seconds_[i]);
    }
    HF_RETURN_IF_ERROR(step.action());
  }
  return absl::OkStatus();
}

void Segment::MovePlacementToFront() {
  std::vector<std::byte*> addresses;
  for (const LazyStep& step : steps_) {
    for (const artifact::Slice& slice : step.buffers) addresses.push_back(frame_.At(slice));
  }
  if (const auto found = std::ranges::find(placements_, addresses, &Placement::addresses); found != placements_.end()) {
    placements_.splice(placements_.begin(), placements_, found);
    return;
  }
  if (placements_.size() == kMaxPlacements) placements_.pop_back();
  placements_.push_front({.addresses = std::move(addresses)});
}

absl::Status Segment::Run() {
  const bool may_have_moved = std::exchange(frame_version_, frame_.version) != frame_.version;
  if (!is_combined_) {
    if (may_have_moved) UnbindMovedSteps();
    return RunEachStep();
  }
  if (may_have_moved) MovePlacementToFront();
  Placement& placement = placements_.front();
  if (placement.combined != nullptr) return placement.combined();
  UnbindMovedSteps();
  HF_RETURN_IF_ERROR(RunEachStep());
  if (++placement.runs < kRunsWorthAGraph && !frame_.will_repeat && seconds_.empty()) return absl::OkStatus();
  std::vector<Action> actions;
  for (const LazyStep& step : steps_) actions.push_back(step.action);
  Stream& stream = binder_.stream();
  HF_ASSIGN_OR_RETURN(placement.combined, seconds_.empty() ? stream.Combine(std::move(actions))
                                                           : stream.CombineTimed(std::move(actions), seconds_));
  return absl::OkStatus();
}

}  // namespace hlofarm::runtime
