#include "compiler/passes/attention/loop_masks.h"

#include <algorithm>
#include <set>

#include "compiler/ir/loop_rewrite.h"
#include "compiler/ir/loops.h"
#include "compiler/passes/attention/copier.h"
#include "compiler/passes/attention/replace.h"

namespace hlofarm::compiler::attention {
namespace {

using enum Opcode;

constexpr size_t kMaxCopiedOps = 64;

// Says which parameters may be part of a score or a weight: they reach the readers of a product, or an inner loop with
// one.
std::vector<bool> FindMaskParameters(const Computation& body) {
  const Graph graph(body);
  std::vector<bool> is_score(body.size());
  for (const Value product : FindProducts(graph, /*sm=*/0)) is_score[product] = true;
  for (Value value = 0; value < body.size(); ++value) {
    const auto reads_scores = [&](Value input) -> bool { return is_score[input]; };
    if (graph.KeepsElements(value) && std::ranges::any_of(graph.Inputs(value), reads_scores)) is_score[value] = true;
  }
  for (Value value = body.size() - 1; value >= 0; --value) {
    const Instruction& op = body[value];
    const bool passes_on = is_score[value] && (IsCheapToRepeat(op) || graph.KeepsElements(value));
    for (const Value input : passes_on ? graph.Inputs(value) : Values()) is_score[input] = true;
    for (size_t i = 0; Has(op.opcode, kControlFlow) && i < op.bodies.size(); ++i) {
      const std::vector<bool> inner = FindMaskParameters(*op.bodies[i]);
      for (size_t slot = 0; slot < inner.size(); ++slot) {
        if (inner[slot]) is_score[op.operands[op.operands.size() - inner.size() + slot]] = true;
      }
    }
  }
  return ListOf<std::vector<bool>>(body.parameters, [&](Value parameter) -> bool { return is_score[parameter]; });
}

// Returns the op with further operands. A loop gives them as further results.
std::optional<Instruction> WithMasksInside(const Computation& computation, Instruction op) {
  const size_t slots = op.bodies[0]->parameters.size();
  const Values state(op.operands.end() - slots, op.operands.end());
  std::set<Value> copied;
  std::set<size_t> sunk;
  for (const Body& body : op.bodies) {
    const std::vector<bool> is_mask = FindMaskParameters(*body);
    for (size_t slot = 0; slot < slots; ++slot) {
      if (!is_mask[slot] || (op.opcode == kWhile && !IsInvariant(op, slot))) continue;
      std::set<Value> recipe = FindRecipe(computation, state[slot]);
      if (!recipe.empty()) sunk.insert(slot);
      copied.merge(recipe);
    }
  }
  if (sunk.empty()) return std::nullopt;
  std::set<Value> sources;
  for (const Value value : copied) {
    for (const Value operand : computation[value].operands) {
      if (!copied.contains(operand)) sources.insert(operand);
    }
  }
  for (size_t part = 0; part < op.bodies.size(); ++part) {
    Builder builder;
    const auto add_parameter = [&](Value value) { return builder.Parameter(computation.shape(value)); };
    const auto parameters = ListOf<Values>(state, add_parameter);
    Copier copies(computation, builder);
    const auto further = ListOf<Values>(sources, [&](Value source) { return copies[source] = add_parameter(source); });
    for (const Value value : copied) copies.Copy(value);
    Values arguments = parameters;
    for (const size_t slot : sunk) arguments[slot] = copies[state[slot]];
    Values results = builder.Inline(*op.bodies[part], arguments);
    if (op.opcode == kWhile && part == kLoopBody) {
      for (const size_t slot : sunk) results[slot] = parameters[slot];
      results = Concat(results, further);
    }
    op.bodies[part] = MakeBody(builder.Finish(results));
  }
  op.operands.insert(op.operands.end(), sources.begin(), sources.end());
  if (op.opcode == kWhile) op.SetShapes(computation.ShapesOf(op.operands));
  return op;
}

}  // namespace

bool IsCheapToRepeat(const Instruction& op) {
  constexpr Opcode kFree[] = {kBroadcast, kConstant, kIota, kReshape, kSlice, kTranspose};
  const bool is_cheap = Has(op.opcode, kElementwise) && !Has(op.opcode, kCostly) && op.shape.Count() > 1;
  return is_cheap || std::ranges::count(kFree, op.opcode) > 0;
}

std::set<Value> FindRecipe(const Computation& computation, Value array) {
  std::set<Value> recipe;
  int64_t source_elements = 0;
  for (Values pending{array}; !pending.empty() && recipe.size() <= kMaxCopiedOps;) {
    const Value value = pending.back();
    pending.pop_back();
    if (!IsCheapToRepeat(computation[value])) {
      source_elements = std::max(source_elements, computation.shape(value).Count());
    } else if (recipe.insert(value).second) {
      pending = Concat(std::move(pending), computation[value].operands);
    }
  }
  return recipe.size() <= kMaxCopiedOps && source_elements < computation.shape(array).Count() ? recipe
                                                                                              : std::set<Value>();
}

Computation SinkMasks(const Computation& computation) {
  Computation result = computation;
  for (Instruction& op : result.instructions) {
    // A loop with one result has no get-results, and so cannot gain another.
    if (op.opcode != kConditional && (op.opcode != kWhile || op.is_array())) continue;
    if (std::optional<Instruction> changed = WithMasksInside(computation, op)) op = *std::move(changed);
  }
  return result;
}

}  // namespace hlofarm::compiler::attention
