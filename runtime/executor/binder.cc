#include "runtime/executor/binder.h"

#include <algorithm>
#include <optional>

#include "runtime/executor/seed.h"
#include "runtime/executor/segment.h"

namespace hlofarm {
namespace {

enum class When : uint8_t { kNow, kLate };

// Binds one list of steps. The stretches between loops and branches go to the engine whole.
class Binder {
 public:
  Binder(const Artifact& artifact, const Buffers& buffers, Engine& engine, When when, StepTimes* times = nullptr)
      : artifact_(artifact), buffers_(buffers), engine_(engine), when_(when), times_(times) {}

  absl::StatusOr<Action> BindRun() && {
    // The seed is stored outside every stretch, since a CUDA graph would replay the value that it captured.
    if (artifact_.takes_seed) {
      done_.emplace_back([&engine = engine_, address = buffers_.arguments.back()] {
        HF_ASSIGN_OR_RETURN(const uint64_t seed, DrawSeed());
        return engine.Store(seed, address);
      });
    }
    return std::move(*this).Bind(artifact_.steps);
  }

 private:
  absl::StatusOr<Action> Bind(const std::vector<Step>& steps) && {
    for (const Step& step : steps) {
      HF_RETURN_IF_ERROR(std::visit([this](const auto& action) { return this->Add(action); }, step.action));
    }
    HF_RETURN_IF_ERROR(EndStretch());
    return InOrder(std::move(done_));
  }

  Binder Fresh() const { return {artifact_, buffers_, engine_, when_, times_}; }
  absl::StatusOr<Action> BindNested(const std::vector<Step>& steps) { return Fresh().Bind(steps); }

  std::function<const std::byte*()> Locate(const Slice& slice) const {
    if (when_ == When::kLate) return [&buffers = buffers_, slice] { return buffers.At(slice); };
    return [address = buffers_.At(slice)] { return address; };
  }

  absl::Status AddToStretch(std::vector<Slice> slices, std::function<absl::StatusOr<Action>()> bind) {
    if (when_ == When::kNow) {
      HF_ASSIGN_OR_RETURN(stretch_.emplace_back(), bind());
      return absl::OkStatus();
    }
    if (!late_stretch_) late_stretch_.emplace(buffers_, engine_, artifact_.device);
    late_stretch_->Add(std::move(slices), std::move(bind));
    return absl::OkStatus();
  }

  absl::Status EndStretch() {
    if (late_stretch_) done_.emplace_back(*std::exchange(late_stretch_, std::nullopt));
    if (stretch_.empty()) return absl::OkStatus();
    std::vector<Action> stretch = std::exchange(stretch_, {});
    HF_ASSIGN_OR_RETURN(done_.emplace_back(),
                        times_ == nullptr ? engine_.Combine(std::move(stretch))
                                          : engine_.CombineTimed(std::move(stretch), std::exchange(totals_, {})));
    return absl::OkStatus();
  }

  absl::Status Add(const CallStep& call) {
    if (times_ != nullptr) {
      StepTimes::OfRoutine& spent = times_->routines[call.routine];
      for (double& total : spent.seconds) totals_.push_back(&total);
      done_.emplace_back([&spent] {
        ++spent.runs;
        return absl::OkStatus();
      });
    }
    for (const RoutineStep& step : artifact_.routines[call.routine].steps) {
      HF_RETURN_IF_ERROR(AddToStretch(call.buffers, [binder = Fresh(), &step, &call]() mutable {
        return std::visit([&](const auto& chosen) { return binder.Bind(chosen, call); }, step);
      }));
    }
    return absl::OkStatus();
  }

  absl::Status Add(const CopyStep& copy) {
    if (times_ != nullptr) totals_.push_back(&times_->copy_seconds);
    return AddToStretch({copy.from, copy.to}, [&engine = engine_, &buffers = buffers_, &copy] {
      return engine.BindCopy(buffers.At(copy.from), buffers.At(copy.to), copy.from.bytes);
    });
  }

  absl::Status Add(const LoopStep& loop) {
    HF_RETURN_IF_ERROR(EndStretch());
    HF_ASSIGN_OR_RETURN(Action body, BindNested(loop.body));
    if (loop.trips) {
      done_.emplace_back([body = std::move(body), trips = *loop.trips] {
        for (int64_t trip = 0; trip < trips; ++trip) HF_RETURN_IF_ERROR(body());
        return absl::OkStatus();
      });
      return absl::OkStatus();
    }
    HF_ASSIGN_OR_RETURN(Action condition, BindNested(loop.condition));
    done_.emplace_back([&engine = engine_, condition = std::move(condition), body = std::move(body),
                        predicate = Locate(loop.predicate)] {
      while (true) {
        uint8_t again = 0;
        HF_RETURN_IF_ERROR(condition());
        HF_RETURN_IF_ERROR(engine.Download(predicate(), &again, sizeof(again)));
        if (again == 0) return absl::OkStatus();
        HF_RETURN_IF_ERROR(body());
      }
    });
    return absl::OkStatus();
  }

  absl::Status Add(const BranchStep& branch) {
    HF_RETURN_IF_ERROR(EndStretch());
    std::vector<Action> branches;
    for (const std::vector<Step>& steps : branch.branches) {
      HF_ASSIGN_OR_RETURN(branches.emplace_back(), BindNested(steps));
    }
    done_.emplace_back([&engine = engine_, branches = std::move(branches), index = Locate(branch.index)] {
      uint32_t chosen = 0;  // Unsigned, so that a negative index is past the end too.
      HF_RETURN_IF_ERROR(engine.Download(index(), &chosen, sizeof(chosen)));
      return branches[std::min<size_t>(chosen, branches.size() - 1)]();
    });
    return absl::OkStatus();
  }

  std::byte* At(const Place& place, const CallStep& call) const {
    return buffers_.At(call.buffers[place.buffer]) + place.offset;
  }

  std::byte* At(const Spread& operand, const CallStep& call) const {
    return operand.count > 0 ? At(operand.place, call) : nullptr;
  }

  std::vector<std::byte*> At(const std::vector<TailOp>& tail, const CallStep& call) const {
    std::vector<std::byte*> addresses;
    for (const TailOp& op : tail) addresses.push_back(At(op.operand, call));
    return addresses;
  }

  absl::StatusOr<Action> Bind(const LaunchStep& step, const CallStep& call) {
    std::vector<void*> arguments;
    for (const Place& place : step.arguments) arguments.push_back(At(place, call));
    return engine_.BindLaunch(step.kernel, std::move(arguments));
  }

  absl::StatusOr<Action> Bind(const MatmulStep& step, const CallStep& call) {
    if (step.m == 0 || step.n == 0 || Contains(step.batch, 0)) return InOrder({});
    return engine_.BindMatmul(step,
                              {At(step.lhs.place, call), At(step.rhs.place, call), At(step.out.place, call),
                               step.workspace_bytes > 0 ? At(step.workspace, call) : nullptr, At(step.tail, call)});
  }

  absl::StatusOr<Action> Bind(const ConvolutionStep& step, const CallStep& call) {
    if (Contains(step.output_dims, 0)) return InOrder({});
    return engine_.BindConvolution(
        step, {At(step.input, call), At(step.filter, call), At(step.output, call), nullptr, At(step.tail, call)});
  }

  absl::StatusOr<Action> Bind(const MapStep& step, const CallStep& call) {
    if (step.count == 0) return InOrder({});
    return engine_.BindMap(step, {At(step.lhs, call), At(step.rhs, call), At(step.out, call)});
  }

  absl::StatusOr<Action> Bind(const SumStep& step, const CallStep& call) {
    if (step.outer == 0 || step.inner == 0) return InOrder({});
    return engine_.BindSum(step, {.lhs = At(step.input, call), .out = At(step.out, call)});
  }

  absl::StatusOr<Action> Bind(const GraphStep& step, const CallStep& call) {
    return engine_.BindGraph(step,
                             {At(step.lhs.place, call), At(step.rhs.place, call), At(step.out.place, call),
                              step.workspace_bytes > 0 ? At(step.workspace, call) : nullptr, At(step.tail, call)});
  }

  absl::StatusOr<Action> Bind(const CopyBytesStep& step, const CallStep& call) {
    return engine_.BindCopy(At(step.from, call), At(step.to, call), step.bytes);
  }

  const Artifact& artifact_;
  const Buffers& buffers_;
  Engine& engine_;
  When when_;
  StepTimes* times_;
  std::vector<Action> done_;
  std::vector<Action> stretch_;
  std::vector<double*> totals_;  // Where timed, one for each action of the stretch.
  std::optional<Segment> late_stretch_;
};

}  // namespace

absl::StatusOr<Action> BindSteps(const Artifact& artifact, const Buffers& buffers, Engine& engine) {
  return Binder(artifact, buffers, engine, When::kNow).BindRun();
}

absl::StatusOr<Action> BindStepsTimed(const Artifact& artifact, const Buffers& buffers, Engine& engine,
                                      StepTimes& times) {
  times = {};
  for (const Routine& routine : artifact.routines)
    times.routines.push_back({0, std::vector<double>(routine.steps.size())});
  return Binder(artifact, buffers, engine, When::kNow, &times).BindRun();
}

absl::StatusOr<Action> BindStepsLate(const Artifact& artifact, const Buffers& buffers, Engine& engine) {
  return Binder(artifact, buffers, engine, When::kLate).BindRun();
}

}  // namespace hlofarm
