#include "runtime/executor/control_flow.h"

#include <algorithm>
#include <list>
#include <vector>

#include "artifact/written_buffers.h"
#include "base/stopwatch.h"
#include "runtime/cuda/side_by_side.h"
#include "runtime/executor/dependencies.h"
#include "runtime/executor/repeat.h"

namespace hlofarm::runtime {
namespace {

constexpr size_t kMaxPlacements = 8;
// Building a graph costs as much as several runs without one.
constexpr int kRunsWorthAGraph = 3;
// A graph of several trips has at most this many steps, which is enough to hide the time that it takes to launch.
constexpr int64_t kMaxStepsOfTrips = 96;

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

// A sequence of steps without control flow, whose buffers may move between runs. A step is bound just before it runs,
// and only if its own buffers have moved. Allocators hand out the same few addresses again and again, so on a GPU the
// whole segment is also kept as a CUDA graph for each set of addresses that recurs. Not thread-safe.
class Segment {
 public:
  // The frame and the binder must outlive it. A segment with effects is never captured in a graph.
  Segment(const Frame& frame, StepBinder& binder, bool has_effects)
      : frame_(frame), binder_(binder), has_effects_(has_effects) {}

  // Appends a step, whose places refer to `buffers`, of which it only reads the first `read_only`. Either all steps or
  // none have `seconds`, to which each run adds the step's time.
  void Add(artifact::ComputationStep step, std::vector<artifact::Slice> buffers, int read_only, double* seconds) {
    std::vector<std::byte*> nowhere(buffers.size());
    steps_.push_back({.step = std::move(step),
                      .buffers = std::move(buffers),
                      .read_only = read_only,
                      .addresses = std::move(nowhere)});
    if (seconds != nullptr) seconds_.push_back(seconds);
    is_combined_ =
        !has_effects_ && (seconds != nullptr || binder_.stream().device().kind() == options::DeviceKind::kCuda);
  }

  int64_t size() const { return std::ssize(steps_); }
  bool is_combined() const { return is_combined_; }

  absl::Status Run() {
    const bool may_have_moved = std::exchange(frame_version_, frame_.version) != frame_.version;
    if (!is_combined_) return RunEachStep(may_have_moved);
    if (may_have_moved) MovePlacementToFront();
    Placement& placement = placements_.front();
    if (placement.combined != nullptr) return placement.combined();
    HF_RETURN_IF_ERROR(RunEachStep(/*may_have_moved=*/true));
    if (++placement.runs < kRunsWorthAGraph && !frame_.will_repeat && seconds_.empty()) return absl::OkStatus();
    HF_ASSIGN_OR_RETURN(placement.combined, seconds_.empty() ? CombineByDependencies() : CombineTimed());
    return absl::OkStatus();
  }

 private:
  struct LazyStep {
    artifact::ComputationStep step;
    std::vector<artifact::Slice> buffers;
    int read_only = 0;
    std::vector<std::byte*> addresses;  // Where the buffers were when `action` was bound.
    Action action;                      // Empty until the step is bound.
  };
  // One set of addresses that the segment has run on.
  struct Placement {
    std::vector<std::byte*> addresses;
    int runs = 0;
    Action combined;  // Empty until the set has recurred often enough.
  };

  absl::StatusOr<Action> CombineByDependencies() const {
    DependencyTracker tracker;
    std::vector<DependentAction> actions;
    for (const LazyStep& step : steps_)
      actions.push_back({step.action, tracker.Add(step.step, step.buffers, step.read_only)});
    return CombineSideBySide(binder_.stream(), std::move(actions));
  }

  // Timed steps run one after another, so that each has the device to itself.
  absl::StatusOr<Action> CombineTimed() const {
    std::vector<Action> actions;
    for (const LazyStep& step : steps_) actions.push_back(step.action);
    return binder_.stream().CombineTimed(std::move(actions), seconds_);
  }

  void UnbindMovedSteps() {
    for (LazyStep& step : steps_) {
      for (size_t i = 0; i < step.buffers.size(); ++i) {
        std::byte* const address = frame_.At(step.buffers[i]);
        if (std::exchange(step.addresses[i], address) != address) step.action = nullptr;
      }
    }
  }

  // Binding may overwrite a step's output, which an earlier step may still have to read, so no step is bound ahead.
  absl::Status RunEachStep(bool may_have_moved) {
    if (may_have_moved) UnbindMovedSteps();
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

  void MovePlacementToFront() {
    std::vector<std::byte*> addresses;
    for (const LazyStep& step : steps_) {
      for (const artifact::Slice& slice : step.buffers) addresses.push_back(frame_.At(slice));
    }
    const auto found = std::ranges::find(placements_, addresses, &Placement::addresses);
    if (found != placements_.end()) return placements_.splice(placements_.begin(), placements_, found);
    if (placements_.size() == kMaxPlacements) placements_.pop_back();
    placements_.push_front({.addresses = std::move(addresses)});
  }

  const Frame& frame_;
  StepBinder& binder_;
  bool has_effects_;
  bool is_combined_ = false;  // Whether the steps are combined once their addresses recur.
  int64_t frame_version_ = -1;
  std::vector<LazyStep> steps_;
  std::vector<double*> seconds_;     // For each step, or empty.
  std::list<Placement> placements_;  // The latest comes first.
};

// Builds the action for one list of steps.
class ListBuilder {
 public:
  ListBuilder(const artifact::Artifact& artifact, const Frame& frame, StepBinder& binder, StepTimes* times)
      : artifact_(artifact), frame_(frame), binder_(binder), times_(times) {}

  Action Build(const std::vector<artifact::Step>& steps) && {
    AddAll(steps);
    return InOrder(std::move(actions_));
  }

 private:
  Action BuildNested(const std::vector<artifact::Step>& steps) const {
    return ListBuilder(artifact_, frame_, binder_, times_).Build(steps);
  }

  void AddAll(const std::vector<artifact::Step>& steps) {
    for (const artifact::Step& step : steps) std::visit([this](const auto& action) { this->Add(action); }, step.action);
  }

  // Adds a counted loop. If a GPU can take a trip as one short graph, each graph holds several trips.
  void AddTrips(int64_t trips, const std::function<void(ListBuilder&)>& add_trip) {
    EndSegment();
    ListBuilder one(artifact_, frame_, binder_, times_);
    add_trip(one);
    const bool is_one_graph = one.actions_.size() == 1 && one.segment_ != nullptr && one.segment_->is_combined();
    const int64_t together = is_one_graph ? std::min(trips, kMaxStepsOfTrips / one.segment_->size()) : 1;
    if (together > 1) {
      ListBuilder several(artifact_, frame_, binder_, times_);
      for (int64_t trip = 0; trip < together; ++trip) add_trip(several);
      actions_.push_back(Repeated(InOrder(std::move(several.actions_)), trips / together));
      trips %= together;
    }
    actions_.push_back(Repeated(InOrder(std::move(one.actions_)), trips));
  }

  // Returns the segment that takes the next step, and starts one if the last has ended.
  Segment& OpenSegment(bool has_effects = false) {
    if (segment_ == nullptr) {
      segment_ = std::make_shared<Segment>(frame_, binder_, has_effects);
      actions_.emplace_back([segment = segment_] { return segment->Run(); });
    }
    return *segment_;
  }
  void EndSegment() { segment_ = nullptr; }

  void Add(const artifact::CallStep& call) {
    const artifact::CompiledComputation& computation = artifact_.computations[call.computation];
    StepTimes::OfComputation* const spent = times_ != nullptr ? &times_->computations[call.computation] : nullptr;
    if (spent != nullptr) {
      actions_.emplace_back([spent] {
        ++spent->runs;
        return absl::OkStatus();
      });
    }
    if (computation.has_effects) EndSegment();
    AddStepsOfCall(call, 0, computation.steps.size());
    if (computation.has_effects) EndSegment();
  }

  // Adds the steps of the call's computation from `first` up to `end`.
  void AddStepsOfCall(const artifact::CallStep& call, size_t first, size_t end) {
    const artifact::CompiledComputation& computation = artifact_.computations[call.computation];
    for (size_t i = first; i < end; ++i) {
      if (const auto* repeat = std::get_if<artifact::RepeatStep>(&computation.steps[i])) {
        AddTrips(repeat->trips, [&](ListBuilder& body) { body.AddStepsOfCall(call, i + 1, i + 1 + repeat->length); });
        i += repeat->length;
      } else {
        double* const seconds = times_ != nullptr ? &times_->computations[call.computation].seconds[i] : nullptr;
        OpenSegment(computation.has_effects)
            .Add(computation.steps[i], call.buffers, artifact::CountReadOnlyBuffers(call), seconds);
      }
    }
  }

  void Add(const artifact::CopyStep& copy) {
    OpenSegment().Add(artifact::CopyBytesStep{.from = {.buffer = 0}, .to = {.buffer = 1}, .bytes = copy.from.bytes},
                      {copy.from, copy.to}, /*read_only=*/1, times_ != nullptr ? &times_->copy_seconds : nullptr);
  }

  void Add(const artifact::LoopStep& loop) {
    if (loop.trips) return AddTrips(*loop.trips, [&](ListBuilder& body) { body.AddAll(loop.body); });
    EndSegment();
    actions_.emplace_back([&stream = binder_.stream(), &frame = frame_, predicate = loop.predicate,
                           condition = BuildNested(loop.condition), body = BuildNested(loop.body)] {
      while (true) {
        uint8_t again = 0;
        HF_RETURN_IF_ERROR(condition());
        HF_RETURN_IF_ERROR(stream.Download(frame.At(predicate), &again, sizeof(again)));
        if (again == 0) return absl::OkStatus();
        HF_RETURN_IF_ERROR(body());
      }
    });
  }

  void Add(const artifact::BranchStep& branch) {
    EndSegment();
    std::vector<Action> branches;
    for (const std::vector<artifact::Step>& steps : branch.branches) branches.push_back(BuildNested(steps));
    actions_.emplace_back(
        [&stream = binder_.stream(), &frame = frame_, index = branch.index, branches = std::move(branches)] {
          uint32_t chosen = 0;  // It is unsigned, so that a negative index is past the end too.
          HF_RETURN_IF_ERROR(stream.Download(frame.At(index), &chosen, sizeof(chosen)));
          return branches[std::min<size_t>(chosen, branches.size() - 1)]();
        });
  }

  const artifact::Artifact& artifact_;
  const Frame& frame_;
  StepBinder& binder_;
  StepTimes* times_;
  std::vector<Action> actions_;
  std::shared_ptr<Segment> segment_;  // Null between segments.
};

}  // namespace

Action BuildControlFlow(const artifact::Artifact& artifact, const Frame& frame, StepBinder& binder, StepTimes* times) {
  return ListBuilder(artifact, frame, binder, times).Build(artifact.steps);
}

}  // namespace hlofarm::runtime
