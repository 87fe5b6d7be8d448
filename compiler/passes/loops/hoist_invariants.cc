#include <algorithm>
#include <array>

#include "compiler/ir/contractions.h"
#include "compiler/ir/loop_rewrite.h"
#include "compiler/ir/loops.h"
#include "compiler/ir/rewrite.h"
#include "compiler/passes/excess_precision.h"
#include "compiler/passes/loops/loop_passes.h"
#include "compiler/passes/passes.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

// A value up to this size is too small for its memory to matter.
constexpr int64_t kNegligibleBytes = 1024;
constexpr int64_t kMinBudgetBytes = 1 << 20;
// Computing a value again with more ops than this costs more than reading it.
constexpr int kMaxRecomputedOps = 32;

// Kernels and dots read through these ops at no cost.
bool IsFree(Opcode opcode) {
  constexpr Opcode kFree[] = {kBitcastConvert, kBroadcast, kIota, kReshape, kSlice, kTranspose};
  return std::ranges::count(kFree, opcode) > 0;
}

bool IsCheap(Opcode opcode) {
  return IsFree(opcode) || Has(opcode, kMovesData) || (Has(opcode, kElementwise) && !Has(opcode, kCostly));
}

bool WorksInMemory(Opcode opcode) { return IsContraction(opcode) || Has(opcode, kAlgorithm); }

// Says which values take part in widening quantized weights: a convert of small integers or f8 numbers to a wider
// float, and the cheap ops on such integers that lead only to it. Storing any of them would make each trip read more.
std::vector<bool> FindWidenings(const Computation& computation) {
  std::vector<bool> widens(computation.size(), true);
  for (const Value result : computation.results) widens[result] = false;
  for (Value value = computation.size() - 1; value >= 0; --value) {
    const Instruction& op = computation[value];
    if (op.opcode == kConvert) {
      const Type source = computation[op.operands[0]].type();
      widens[value] = source != Type::kPred && BitWidth(source) <= 8 &&
                      (IsFloat(op.type()) ? BitWidth(op.type()) > 8 : widens[value]);
    } else if (!op.is_array() || !IsInteger(op.type()) || !IsCheap(op.opcode)) {
      widens[value] = false;
    }
    for (const Value operand : op.operands) widens[operand] = widens[operand] && widens[value];
  }
  return widens;
}

// Hoisted values may take as much memory as the state does, and as the largest array that each trip has to store.
int64_t BudgetOf(const Instruction& loop) {
  int64_t state = 0;
  for (const Shape& shape : loop.shapes()) state += shape.Bytes();
  int64_t largest = 0;
  const Computation& body = *loop.bodies[kLoopBody];
  for (const Instruction& op : body.instructions) {
    if (!WorksInMemory(op.opcode)) continue;
    for (const Shape& shape : op.shapes()) largest = std::max(largest, shape.Bytes());
    for (const Value operand : op.operands) largest = std::max(largest, body.shape(operand).Bytes());
  }
  return std::max(state + largest, kMinBudgetBytes);
}

// Divides the instructions of a loop's condition or body between the loop and the place before it.
class Splitter {
 public:
  // `is_reached` says that the part runs at least once. The values that it hoists are deducted from `budget`.
  Splitter(const Instruction& loop, size_t part, bool is_reached, int64_t& budget)
      : source_(*loop.bodies[part]), nodes_(source_.size()) {
    const std::vector<bool> widens = FindWidenings(source_);
    for (Value value = 0; value < source_.size(); ++value) {
      const Instruction& op = source_[value];
      const bool is_invariant = op.opcode == kParameter ? IsInvariant(loop, op.index()) : CanMove(op, is_reached);
      if (is_invariant) nodes_[value] = Survey(op, widens[value]);
    }
    for (const Value result : source_.results) nodes_[result].is_read_inside = true;
    for (Value value = source_.size() - 1; value >= 0; --value) Place(value, budget);
  }

  // Adds the hoisted instructions before the loop, and returns the values that become state.
  Values AddBefore(Builder& builder, const Values& state) const {
    const std::vector<Value> copies = Copy(builder, state, &Node::is_computed_before, {});
    Values hoisted;
    for (Value value = 0; value < source_.size(); ++value) {
      if (nodes_[value].is_hoisted) hoisted.push_back(copies[value]);
    }
    return hoisted;
  }

  // Adds the instructions that stay, and returns the part's results. `hoisted` holds what AddBefore returned.
  Values AddInside(Builder& builder, const Values& state, std::span<const Value> hoisted) const {
    const std::vector<Value> copies = Copy(builder, state, &Node::is_computed_inside, hoisted);
    return ListOf<Values>(source_.results, [&](Value result) { return copies[result]; });
  }

 private:
  struct Node {
    bool is_worth_storing = false;  // This implies the next.
    bool is_invariant = false;
    // What it takes to compute an invariant value from the nearest ones that are stored or worth storing.
    int64_t bytes_read = 0;
    int ops = 0;
    bool is_widened = false;  // Whether those include the widening of quantized weights.
    bool is_read_inside = false;
    bool is_hoisted = false;
    bool is_computed_inside = false;
    bool is_computed_before = false;
  };

  // Every op gives some result for any operands, so it may run although the loop makes no trip. Only a loop may not,
  // since it might never end.
  bool CanMove(const Instruction& op, bool is_reached) const {
    if (op.opcode == kOptimizationBarrier || op.opcode == kOpaqueCall || HasEffects(op)) return false;
    if (Has(op.opcode, kControlFlow) && !is_reached) return false;
    return std::ranges::all_of(op.operands, [&](Value operand) { return nodes_[operand].is_invariant; });
  }

  Node Survey(const Instruction& op, bool widens) const {
    if (!op.is_array()) return {.is_invariant = true};
    const int64_t bytes = op.shape.Bytes();
    if (op.opcode == kParameter || op.opcode == kConstant) {
      // A large constant becomes an operand, so that it need not be part of a kernel.
      return {op.opcode == kConstant && bytes > kNegligibleBytes, true, bytes};
    }
    Node node{.is_invariant = true, .ops = IsFree(op.opcode) ? 0 : 1, .is_widened = widens && IsFloat(op.type())};
    for (const Value operand : op.operands) {
      // The operands of any other op may well come from the same array.
      const int64_t read = nodes_[operand].bytes_read;
      node.bytes_read =
          std::min(op.opcode == kConcatenate ? node.bytes_read + read : std::max(node.bytes_read, read), bytes);
      node.ops += nodes_[operand].ops;
      node.is_widened |= nodes_[operand].is_widened;
    }
    if (IsFree(op.opcode)) return node;
    const bool is_cheap = IsCheap(op.opcode) || (op.opcode == kDivide && node.is_widened);
    const bool inflates = bytes > kNegligibleBytes && (bytes > node.bytes_read || widens);
    return is_cheap && inflates && node.ops <= kMaxRecomputedOps ? node : Node{true, true, bytes};
  }

  void Place(Value value, int64_t& budget) {
    const Instruction& op = source_[value];
    Node& node = nodes_[value];
    if (node.is_read_inside && node.is_worth_storing) {
      const int64_t bytes = op.opcode == kConstant || op.shape.Bytes() <= kNegligibleBytes ? 0 : op.shape.Bytes();
      node.is_hoisted = bytes <= budget;
      if (node.is_hoisted) budget -= bytes;
    }
    node.is_computed_inside = (node.is_read_inside && !node.is_hoisted) || HasEffects(op);
    node.is_computed_before |= node.is_hoisted;
    for (const Value operand : op.operands) {
      nodes_[operand].is_read_inside |= node.is_computed_inside;
      nodes_[operand].is_computed_before |= node.is_computed_before;
    }
  }

  std::vector<Value> Copy(Builder& builder, const Values& state, bool Node::* is_wanted,
                          std::span<const Value> hoisted) const {
    std::vector<Value> copies(source_.size(), kNoValue);
    auto next = hoisted.begin();
    for (Value value = 0; value < source_.size(); ++value) {
      const Node& node = nodes_[value];
      if (source_[value].opcode == kParameter) {
        copies[value] = state[source_[value].index()];
      } else if (node.*is_wanted) {
        Instruction copy = source_[value];
        for (Value& operand : copy.operands) operand = copies[operand];
        const bool is_duplicated = node.is_computed_inside && node.is_computed_before;
        copies[value] = is_duplicated ? AddRounded(builder, std::move(copy)) : builder.Add(std::move(copy));
      } else if (node.is_hoisted) {
        copies[value] = *next++;
      }
    }
    return copies;
  }

  const Computation& source_;
  std::vector<Node> nodes_;
};

std::optional<Values> Hoist(Builder& builder, const Instruction& loop, const LoopContext& context) {
  int64_t budget = BudgetOf(loop);
  const std::array splitters{Splitter(loop, kLoopCondition, /*is_reached=*/true, budget),
                             Splitter(loop, kLoopBody, context.trips.value_or(0) > 0, budget)};
  Values state = loop.operands;
  std::vector<size_t> first_slots;
  for (const Splitter& splitter : splitters) {
    first_slots.push_back(state.size());
    state = Concat(std::move(state), splitter.AddBefore(builder, loop.operands));
  }
  if (state.size() == loop.operands.size()) return std::nullopt;
  return AddLoop(builder, state, [&](Builder& inner, size_t part, const Values& parameters) {
    Values results = splitters[part].AddInside(inner, parameters, std::span(parameters).subspan(first_slots[part]));
    if (part == kLoopBody) results.insert(results.end(), parameters.begin() + std::ssize(results), parameters.end());
    return results;
  });
}

}  // namespace

Computation HoistLoopInvariants(const Computation& computation) {
  if (!HasLoops(computation)) return computation;
  return PruneLoopState(Simplify(ApplyEverywhere(computation, /*control_flow_only=*/true,
                                                 [](const Computation& part) { return RewriteLoops(part, Hoist); })));
}

}  // namespace hlofarm::compiler
