#include "compiler/passes/attention/joint_trip.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "compiler/ir/loop_rewrite.h"
#include "compiler/ir/loops.h"
#include "compiler/passes/attention/copier.h"
#include "compiler/passes/attention/loop_masks.h"
#include "compiler/passes/passes.h"

namespace hlofarm::compiler::attention {
namespace {

using enum Opcode;

// The joint computation gives these first, and then the next value of each slot that is neither a stack nor invariant.
enum JointResult : uint8_t {
  kForwardIndex,
  kBackwardIndex,
  kBoundary,  // It is a constant that stands between the instructions of the two trips.
  kFirstSlotResult,
};

// Lists the slots that carry something from trip to trip.
std::vector<size_t> CarriedSlots(const Computation& outer, const ScanPair& pair, Value loop) {
  std::set<size_t> stacks;
  for (const auto& [backward, forward] : pair.stacks) stacks.insert(loop == pair.forward ? forward : backward);
  std::vector<size_t> slots;
  for (size_t slot = 0; slot < outer[loop].operands.size(); ++slot) {
    if (!stacks.contains(slot) && !IsInvariant(outer[loop], slot)) slots.push_back(slot);
  }
  return slots;
}

// Cancels the reshapes that put a value into a stack and take it out, and the concatenations of an unrolled scan.
class StackingCanceller : public Builder {
 public:
  Value Add(Instruction op) override {
    if (const std::optional<Value> layer = SlicedLayer(op)) return *layer;
    if (op.opcode != kReshape) return Builder::Add(std::move(op));
    if ((*this)[op.operands[0]].opcode == kReshape) op.operands = (*this)[op.operands[0]].operands;
    return shape(op.operands[0]) == op.shape ? op.operands[0] : Builder::Add(std::move(op));
  }

 private:
  std::optional<Value> SlicedLayer(const Instruction& slice) const {
    if (slice.opcode != kSlice) return std::nullopt;
    const Instruction& layers = (*this)[slice.operands[0]];
    const auto is_layer = [&](Value piece) { return shape(piece) == slice.shape && slice.shape.dims[0] == 1; };
    if (layers.opcode != kConcatenate || layers.index() != 0 || !std::ranges::all_of(layers.operands, is_layer)) {
      return std::nullopt;
    }
    return layers.operands[slice.attr<SliceAttr>().starts[0]];
  }
};

}  // namespace

// Builds the joint computation.
class JointTrip::Joiner {
 public:
  explicit Joiner(JointTrip& trip) : trip_(trip), outer_(trip.outer_), pair_(trip.pair_), shared_(outer_, builder_) {}

  Computation Join() {
    const Computation& first = *outer_[pair_.forward].bodies[kLoopBody];
    const Computation& second = *outer_[pair_.backward].bodies[kLoopBody];
    Copier forward(first, builder_);
    AddParameters(pair_.forward, forward);
    for (const size_t slot : std::views::values(pair_.stacks)) forward[first.results[slot]] = 0;  // Nothing reads it.
    for (Value value = 0; value < first.size(); ++value) forward.Copy(value);
    Values results{forward[pair_.forward_index], kNoValue, builder_.Scalar(Type::kPred, 0)};

    Copier backward(second, builder_);
    AddParameters(pair_.backward, backward);
    for (Value value = 0; value < second.size(); ++value) {
      const Instruction& op = second[value];
      const bool slices_state = op.opcode == kDynamicSlice && second[op.operands[0]].opcode == kParameter;
      const auto stack = slices_state ? pair_.stacks.find(second[op.operands[0]].index()) : pair_.stacks.end();
      if (stack != pair_.stacks.end()) backward[value] = forward[first[first.results[stack->second]].operands[1]];
      backward.Copy(value);
      // With one index, slices of what both loops scan are seen to be equal.
      if (value == pair_.backward_index) results[kBackwardIndex] = backward[value];
      if (value == pair_.backward_index && op.type() == builder_.type(results[kForwardIndex])) {
        backward[value] = results[kForwardIndex];
      }
    }
    for (const size_t slot : CarriedSlots(outer_, pair_, pair_.forward))
      results.push_back(forward[first.results[slot]]);
    for (const size_t slot : CarriedSlots(outer_, pair_, pair_.backward))
      results.push_back(backward[second.results[slot]]);
    return RemoveDeadCode(builder_.Finish(results));
  }

 private:
  Value AddParameter(Source source, const Shape& shape) {
    trip_.sources_.push_back(source);
    return builder_.Parameter(shape);
  }

  Value Shared(Value value) {
    if (!shared_.Has(value)) shared_[value] = AddParameter({value}, outer_.shape(value));
    return shared_[value];
  }

  void AddParameters(Value loop, Copier& copier) {
    const Instruction& op = outer_[loop];
    for (size_t slot = 0; slot < op.operands.size(); ++slot) {
      Value& copy = copier[op.bodies[kLoopBody]->parameters[slot]];
      if (!IsInvariant(op, slot)) {
        copy = AddParameter({loop, slot}, op.shapes()[slot]);
        continue;
      }
      for (const Value step : FindRecipe(outer_, op.operands[slot])) {
        for (const Value operand : outer_[step].operands) Shared(operand);
        shared_.Copy(step);
      }
      copy = Shared(op.operands[slot]);
    }
  }

  JointTrip& trip_;
  const Computation& outer_;
  const ScanPair& pair_;
  StackingCanceller builder_;
  Copier shared_;
};

// Builds both loops' bodies from a joint computation.
class JointTrip::Splitter {
 public:
  Splitter(const JointTrip& trip, const Computation& joint)
      : trip_(trip), pair_(trip.pair_), joint_(joint), in_forward_(joint.size()), in_backward_(joint.size()) {}

  SplitTrip Split() {
    AssignSides();
    SplitTrip split;
    for (const Value value : stacked_) {
      split.stacks.push_back({joint_[value].type(), Join({pair_.trips}, joint_.shape(value).dims)});
    }
    split.forward = WritePart(pair_.forward, in_forward_, split.stacks);
    split.backward = WritePart(pair_.backward, in_backward_, split.stacks);
    return split;
  }

 private:
  // Says which values are cheap functions of the index and of what no trip changes.
  std::vector<bool> FindRepeatable() const {
    std::vector<bool> repeatable(joint_.size());
    for (Value value = 0; value < joint_.size(); ++value) {
      const Instruction& op = joint_[value];
      const bool is_cheap = IsCheapToRepeat(op) || op.opcode == kDynamicSlice;
      repeatable[value] =
          op.opcode == kParameter
              ? !trip_.sources_[op.index()].slot
              : is_cheap && std::ranges::all_of(op.operands, [&](Value x) -> bool { return repeatable[x]; });
      if (value == joint_.results[kForwardIndex]) repeatable[value] = true;
    }
    return repeatable;
  }

  // What the backward trip needs of the forward one is stacked, unless it moves or widens another value, or can be
  // repeated.
  void AssignSides() {
    const std::vector<bool> repeatable = FindRepeatable();
    const size_t forward_results = kFirstSlotResult + CarriedSlots(trip_.outer_, pair_, pair_.forward).size();
    for (size_t i = kFirstSlotResult; i < joint_.results.size(); ++i) {
      (i < forward_results ? in_forward_ : in_backward_)[joint_.results[i]] = true;
    }
    in_forward_[joint_.results[kForwardIndex]] = true;
    in_backward_[joint_.results[kBackwardIndex]] = true;
    for (Value value = joint_.size() - 1; value >= 0; --value) {
      const Instruction& op = joint_[value];
      const bool is_forward = op.opcode == kParameter ? trip_.sources_[op.index()].value == pair_.forward
                                                      : value < joint_.results[kBoundary];
      if (HasEffects(op)) (is_forward ? in_forward_ : in_backward_)[value] = true;
      const bool widens = op.opcode == kConvert && joint_.shape(op.operands[0]).Bytes() < op.shape.Bytes();
      const bool is_view = widens || op.opcode == kReshape || op.opcode == kTranspose || op.opcode == kBroadcast;
      if (value == joint_.results[kForwardIndex]) in_backward_[value] = false;
      if (in_backward_[value] && is_forward && !is_view && !repeatable[value]) {
        stacked_.insert(stacked_.begin(), value);
        in_backward_[value] = false;
        in_forward_[value] = true;
      }
      for (const Value operand : op.operands) {
        if (in_forward_[value]) in_forward_[operand] = true;
        if (in_backward_[value]) in_backward_[operand] = true;
      }
    }
  }

  LoopPart WritePart(Value loop, const std::vector<bool>& is_needed, const std::vector<Shape>& stack_shapes) const {
    const bool is_forward = loop == pair_.forward;
    LoopPart part;
    Builder builder;
    Copier copier(joint_, builder);
    const auto add_parameter = [&](const Shape& shape) { return builder.Parameter(shape); };
    auto state = ListOf<Values>(trip_.outer_[loop].shapes(), add_parameter);
    for (size_t i = 0; i < joint_.parameters.size(); ++i) {
      const Source& source = trip_.sources_[i];
      const Value parameter = joint_.parameters[i];
      if (source.slot && source.value == loop) copier[parameter] = state[*source.slot];
      if (source.slot || !is_needed[parameter]) continue;
      part.invariants.push_back(source.value);
      copier[parameter] = state.emplace_back(add_parameter(joint_.shape(parameter)));
    }
    auto stacks = ListOf<Values>(stack_shapes, add_parameter);

    // The index needs only the counter and constants, so it can come first.
    const Value index = joint_.results[is_forward ? kForwardIndex : kBackwardIndex];
    std::set<Value> steps;
    for (Values pending{index}; !pending.empty();) {
      const Value step = *steps.insert(pending.back()).first;
      pending.pop_back();
      pending = Concat(std::move(pending), joint_[step].operands);
    }
    for (const Value step : steps) copier.Copy(step);
    const auto starts_in = [&](Value stack) {
      Values starts(builder.shape(stack).rank(), builder.ZeroFor(copier[index]));
      starts[0] = copier[index];
      return starts;
    };
    if (!is_forward) {
      const Value forward_index = joint_.results[kForwardIndex];
      copier[forward_index] = builder.Convert(copier[index], joint_[forward_index].type());
    }
    for (size_t i = 0; i < stacks.size() && !is_forward; ++i) {
      const Value layer = builder.DynamicSlice(stacks[i], starts_in(stacks[i]), WithDim(stack_shapes[i].dims, 0, 1));
      copier[stacked_[i]] = builder.Reshape(layer, joint_.shape(stacked_[i]).dims);
    }
    for (Value value = 0; value < joint_.size(); ++value) {
      if (is_needed[value]) copier.Copy(value);
    }
    for (size_t i = 0; i < stacks.size() && is_forward; ++i) {
      const Value layer = builder.Reshape(copier[stacked_[i]], WithDim(stack_shapes[i].dims, 0, 1));
      stacks[i] = builder.DynamicUpdateSlice(stacks[i], layer, starts_in(stacks[i]));
    }
    const std::vector<size_t> slots = CarriedSlots(trip_.outer_, pair_, loop);
    auto next = is_forward ? joint_.results.begin() + kFirstSlotResult : joint_.results.end() - std::ssize(slots);
    for (const size_t slot : slots) state[slot] = copier[*next++];
    part.body = builder.Finish(Concat(state, stacks));
    return part;
  }

  const JointTrip& trip_;
  const ScanPair& pair_;
  const Computation& joint_;
  std::vector<bool> in_forward_;
  std::vector<bool> in_backward_;
  Values stacked_;
};

JointTrip::JointTrip(const Computation& outer, const ScanPair& pair) : outer_(outer), pair_(pair) {
  joint_ = Joiner(*this).Join();
}

std::vector<Shape> JointTrip::OldStacks() const {
  return ListOf<std::vector<Shape>>(pair_.stacks,
                                    [&](const auto& slots) { return outer_[pair_.forward].shapes()[slots.second]; });
}

SplitTrip JointTrip::Split(const Computation& rewritten) const { return Splitter(*this, rewritten).Split(); }

}  // namespace hlofarm::compiler::attention
