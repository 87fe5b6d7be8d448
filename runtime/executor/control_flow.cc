#include "runtime/executor/control_flow.h"

#include <algorithm>

#include "runtime/executor/segment.h"

namespace hlofarm::runtime {
namespace {

// Builds the action for one list of steps.
class ListBuilder {
 public:
  ListBuilder(const artifact::Artifact& artifact, const Frame& frame, StepBinder& binder, StepTimes* times)
      : artifact_(artifact), frame_(frame), binder_(binder), times_(times) {}

  Action Build(const std::vector<artifact::Step>& steps) && {
    for (const artifact::Step& step : steps) std::visit([this](const auto& action) { this->Add(action); }, step.action);
    return InOrder(std::move(actions_));
  }

 private:
  Action BuildNested(const std::vector<artifact::Step>& steps) const {
    return ListBuilder(artifact_, frame_, binder_, times_).Build(steps);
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
    for (size_t i = 0; i < computation.steps.size(); ++i) {
      OpenSegment(computation.has_effects)
          .Add(computation.steps[i], call.buffers, spent != nullptr ? &spent->seconds[i] : nullptr);
    }
    if (computation.has_effects) EndSegment();
  }

  void Add(const artifact::CopyStep& copy) {
    OpenSegment().Add(artifact::CopyBytesStep{.from = {.buffer = 0}, .to = {.buffer = 1}, .bytes = copy.from.bytes},
                      {copy.from, copy.to}, times_ != nullptr ? &times_->copy_seconds : nullptr);
  }

  void Add(const artifact::LoopStep& loop) {
    EndSegment();
    if (loop.trips) {
      actions_.emplace_back([body = BuildNested(loop.body), trips = *loop.trips] {
        for (int64_t trip = 0; trip < trips; ++trip) HF_RETURN_IF_ERROR(body());
        return absl::OkStatus();
      });
      return;
    }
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
