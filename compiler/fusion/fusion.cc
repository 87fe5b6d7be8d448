#include "compiler/fusion/fusion.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "compiler/fusion/groups.h"
#include "compiler/fusion/loops/trip_counts.h"
#include "compiler/fusion/plans.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/complex_views.h"
#include "compiler/ir/contractions.h"
#include "compiler/ir/loops.h"
#include "compiler/ir/reductions.h"
#include "compiler/passes/excess_precision.h"

namespace hlofarm::compiler {
namespace {

// Copies one group into a body of its own. It orders instructions by a walk from the outputs, so equal groups give
// equal bodies wherever their members stood.
class Outliner {
 public:
  // `memberships` counts the groups that each value is a member of.
  Outliner(const Computation& computation, const Group& group, const std::vector<int>& memberships)
      : computation_(computation), memberships_(memberships) {
    for (const Value member : group.members) copies_[member] = kNoValue;
    for (const Value output : group.outputs) {
      const Value copy = group.dot.dot == kNoValue ? CopyOutput(output, group.sources) : CopyDot(group.dot);
      for (const Value result : builder_.ResultsOf(copy)) results_.push_back(result);
    }
  }

  const Values& inputs() const { return inputs_; }
  Computation Finish() { return builder_.Finish(results_); }

 private:
  Value Input(Value value) {
    inputs_.push_back(value);
    return builder_.Parameter(computation_.shape(value));
  }

  Value CopyWith(Value value, Values operands) {
    Instruction copy = computation_[value];
    copy.operands = std::move(operands);
    return memberships_[value] > 1 ? AddRounded(builder_, std::move(copy)) : builder_.Add(std::move(copy));
  }

  Value Copy(Value value) {
    const Instruction& op = computation_[value];
    const auto known = copies_.find(value);
    if (known != copies_.end() && known->second != kNoValue) return known->second;
    const bool is_member = known != copies_.end() || copies_.contains(ProducerOf(computation_, value));
    if (!is_member) return copies_[value] = Input(value);
    Values operands;
    for (const Value operand : op.operands) operands.push_back(Copy(operand));
    return copies_[value] = CopyWith(value, std::move(operands));
  }

  // Some operands get the first parameters, which serve nothing else: the arrays that are updated in place, and all
  // operands of an algorithm or an opaque call.
  Value CopyOutput(Value value, const Values& sources) {
    const Instruction& op = computation_[value];
    const bool is_alone = op.opcode == Opcode::kOpaqueCall || Has(op.opcode, kAlgorithm);
    if (!is_alone && !UpdatesInPlace(op.opcode)) return Copy(value);
    Values operands;
    for (const Value operand : op.operands) {
      const size_t slot = operands.size();
      if (is_alone) {
        operands.push_back(CopyViews(operand, sources[slot], Input(sources[slot])));
      } else {
        operands.push_back(slot < op.shapes().size() ? Input(operand) : Copy(operand));
      }
    }
    return CopyWith(value, std::move(operands));
  }

  Value CopyViews(Value value, Value source, Value copy_of_source) {
    if (value == source) return copy_of_source;
    const Instruction& view = computation_[value];
    Values operands{CopyViews(view.operands[0], source, copy_of_source)};
    // A dot never reads the padding, so any value will do.
    if (view.opcode == Opcode::kPad) operands.push_back(builder_.Zeros({view.type(), {}}));
    return CopyWith(value, std::move(operands));
  }

  Value CopyDot(const ViewedDot& viewed) {
    const Values& operands = computation_[viewed.dot].operands;
    const Value lhs = CopyViews(operands[0], viewed.lhs, Input(viewed.lhs));
    const Value rhs = CopyViews(operands[1], viewed.rhs, Input(viewed.rhs));
    return CopyViews(viewed.out, viewed.dot, CopyWith(viewed.dot, {lhs, rhs}));
  }

  const Computation& computation_;
  const std::vector<int>& memberships_;
  Builder builder_;
  absl::flat_hash_map<Value, Value> copies_;
  Values inputs_;
  Values results_;
};

// Builds the fused program: a call for each group, around the control flow that was there.
class Fuser {
 public:
  Fuser(const Computation& computation, const CostModel& costs)
      : computation_(computation), costs_(costs), stored_(computation.size()), memberships_(computation.size()) {}

  Computation Run(std::span<const Value> stored = {}) && {
    for (const Value parameter : computation_.parameters) {
      stored_[parameter] = {outer_.Parameter(computation_.shape(parameter))};
    }
    const std::vector<Group> groups = FormGroups(computation_, stored, costs_);
    for (const Group& group : groups) {
      const absl::flat_hash_set<Value> members(group.members.begin(), group.members.end());
      for (const Value member : members) ++memberships_[member];
    }
    for (const Group& group : groups) {
      const Instruction& root = computation_[group.outputs[0]];
      outer_.SetOrigin(root.origin);
      if (Has(root.opcode, kControlFlow)) {
        AddControlFlow(group.outputs[0]);
      } else {
        AddCall(group);
      }
    }
    return outer_.Finish(Stored(computation_.results));
  }

 private:
  // Returns the values of the fused program that hold the bytes of these values.
  Values Stored(std::span<const Value> values) {
    Values found;
    for (Value value : values) {
      while (stored_[value].empty() && SharesBuffer(computation_, computation_[value]))
        value = computation_[value].operands[0];
      const Instruction& op = computation_[value];
      if (op.opcode == Opcode::kConstant && stored_[value].empty()) stored_[value] = {outer_.Add(op)};
      const bool is_part = op.opcode == Opcode::kGetResult;
      const Values& results = stored_[is_part ? op.operands[0] : value];
      HF_CHECK(!results.empty(), "fusion lost a ", Name(op.opcode));
      found.push_back(results[is_part ? op.index() : 0]);
    }
    return found;
  }

  void AddControlFlow(Value value) {
    Instruction op = computation_[value];
    op.operands = Stored(op.operands);
    if (op.opcode != Opcode::kCall) {
      for (Body& body : op.bodies) body = MakeBody(Fuse(*body, costs_));
    }
    stored_[value] = outer_.ResultsOf(outer_.Add(op));
    for (size_t slot = 0; op.opcode == Opcode::kWhile && slot < op.operands.size(); ++slot) {
      if (IsInvariant(op, slot)) stored_[value][slot] = op.operands[slot];
    }
  }

  void AddCall(const Group& group) {
    Outliner outliner(computation_, group, memberships_);
    Body body = MakeBody(outliner.Finish());
    const Values results =
        outer_.AddMulti(Opcode::kCall, body->ShapesOf(body->results), Stored(outliner.inputs()), {}, {body});
    auto next = results.begin();
    for (const Value output : group.outputs) {
      const int64_t count = std::ssize(computation_[output].shapes());
      stored_[output].assign(next, next + count);
      next += count;
    }
  }

  const Computation& computation_;
  const CostModel& costs_;
  Builder outer_;
  std::vector<Values> stored_;  // The outer values that hold an instruction's results.
  std::vector<int> memberships_;
};

}  // namespace

Computation Fuse(const Computation& computation, const CostModel& costs) {
  if (computation.Count(Opcode::kWhile) == 0) return Fuser(computation, costs).Run();
  return Fuser(CountTrips(computation), costs).Run();
}

Computation FuseAndStore(const Computation& body, std::span<const Value> stored, const CostModel& costs) {
  return Fuser(body, costs).Run(stored);
}

const Instruction* FindAlgorithm(const Computation& body) {
  const auto found =
      std::ranges::find_if(body.instructions, [](const Instruction& op) { return Has(op.opcode, kAlgorithm); });
  return found == body.instructions.end() ? nullptr : &*found;
}

bool ReducesRows(const Computation& body, const Instruction& op) {
  return op.opcode == Opcode::kReduce && IsRowReduction(op, body.shape(op.operands[0]));
}

std::vector<Value> FindOnlyUsers(const Computation& computation) {
  std::vector<Value> users(computation.size(), kNoValue);
  for (Value value = 0; value < computation.size(); ++value) {
    for (const Value operand : computation[value].operands)
      users[operand] = users[operand] == kNoValue ? value : kManyUsers;
  }
  for (const Value result : computation.results) users[result] = kManyUsers;
  return users;
}

const Instruction* FindOpaqueCall(const Computation& body) {
  const auto found = std::ranges::find(body.instructions, Opcode::kOpaqueCall, &Instruction::opcode);
  return found == body.instructions.end() ? nullptr : &*found;
}

const Instruction* FindContraction(const Computation& body) {
  const auto found = std::ranges::find_if(
      body.instructions, [](const Instruction& instruction) { return IsContraction(instruction.opcode); });
  return found == body.instructions.end() ? nullptr : &*found;
}

KernelShape ShapeOfKernel(const Computation& body) {
  for (const Instruction& instruction : body.instructions) {
    if (UpdatesInPlace(instruction.opcode))
      return {.count = body.shape(UpdatesOf(instruction)).Count(), .update = &instruction};
    if (ReducesRows(body, instruction)) {
      return {.count = body.shape(instruction.operands[0]).Count(), .rows = instruction.shapes()[0].Count()};
    }
  }
  const auto count_of = [&](Value result) { return body.shape(result).Count(); };
  const auto [smallest, largest] = std::ranges::minmax(body.results, {}, count_of);
  return {.count = count_of(largest), .rows = count_of(smallest) == count_of(largest) ? 0 : count_of(smallest)};
}

Overwrites OverwritesOf(const Computation& body) {
  if (FindContraction(body) || FindOpaqueCall(body) || FindAlgorithm(body)) return {};
  const KernelShape kernel = ShapeOfKernel(body);
  if (kernel.update) return {.in_place = static_cast<int>(kernel.update->shapes().size())};

  std::vector<bool> read_elsewhere(body.size());
  for (Value value = body.size() - 1; value >= 0; --value) {
    const Instruction& instruction = body[value];
    if (ReducesRows(body, instruction) || (KeepsPositions(instruction.opcode) && !read_elsewhere[value])) continue;
    for (const Value operand : instruction.operands) read_elsewhere[operand] = true;
  }
  Overwrites overwrites;
  for (int operand = 0; operand < std::ssize(body.parameters); ++operand) {
    const Value parameter = body.parameters[operand];
    if (!read_elsewhere[parameter] && body.shape(parameter).Count() == kernel.count)
      overwrites.operands.push_back(operand);
  }
  for (int result = 0; result < std::ssize(body.results); ++result) {
    if (body.shape(body.results[result]).Count() == kernel.count) overwrites.results.push_back(result);
  }
  return overwrites;
}

}  // namespace hlofarm::compiler
