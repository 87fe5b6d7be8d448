#include <algorithm>
#include <map>
#include <tuple>

#include "compiler/ir/loop_rewrite.h"
#include "compiler/ir/loops.h"
#include "compiler/ir/rewrite.h"
#include "compiler/passes/loops/loop_passes.h"
#include "compiler/passes/passes.h"

namespace hlofarm::compiler {
namespace {

// Returns for each slot of the state the first one that equals it on every trip.
std::vector<size_t> FindEqualSlots(const Instruction& loop) {
  const Computation& body = *loop.bodies[kLoopBody];
  // The key is the initial value, and then either the next value or what is added to the present one.
  std::map<std::tuple<Value, Value, Value>, size_t> firsts;
  std::vector<size_t> equal;
  for (size_t slot = 0; slot < loop.operands.size(); ++slot) {
    const Instruction& next = body[body.results[slot]];
    const bool counts = next.opcode == Opcode::kAdd && next.operands[0] == body.parameters[slot];
    const std::tuple key(loop.operands[slot], counts || IsInvariant(loop, slot) ? kNoValue : body.results[slot],
                         counts ? next.operands[1] : kNoValue);
    equal.push_back(firsts.try_emplace(key, slot).first->second);
  }
  return equal;
}

// Says which slots the loop needs, if each slot's readers read the first equal one instead.
std::vector<bool> FindLiveSlots(const Instruction& loop, const std::vector<size_t>& equal,
                                const std::vector<bool>& is_read) {
  const Computation& condition = *loop.bodies[kLoopCondition];
  const Computation& body = *loop.bodies[kLoopBody];
  std::vector<bool> live(equal.size());
  std::vector<Value> pending;
  const auto keep = [&](size_t slot) {
    live[equal[slot]] = true;
    pending.push_back(body.results[equal[slot]]);
  };
  const auto keep_if_parameter = [&](const Instruction& op) {
    if (op.opcode == Opcode::kParameter) keep(op.index());
  };
  for (size_t slot = 0; slot < equal.size(); ++slot) {
    if (is_read[slot]) keep(slot);
  }
  keep_if_parameter(condition[condition.results[0]]);
  for (const Instruction& op : condition.instructions) {
    for (const Value operand : op.operands) keep_if_parameter(condition[operand]);
  }
  for (Value value = 0; value < body.size(); ++value) {
    if (HasEffects(body[value])) pending.push_back(value);
  }
  std::vector<bool> visited(body.size());
  while (!pending.empty()) {
    const Value value = pending.back();
    pending.pop_back();
    if (visited[value]) continue;
    visited[value] = true;
    keep_if_parameter(body[value]);
    pending.insert(pending.end(), body[value].operands.begin(), body[value].operands.end());
  }
  return live;
}

std::optional<Values> Prune(Builder& builder, const Instruction& loop, const LoopContext& context) {
  const std::vector<size_t> equal = FindEqualSlots(loop);
  const std::vector<bool> live = FindLiveSlots(loop, equal, context.is_read);
  if (std::ranges::count(live, false) == 0) return std::nullopt;
  const auto narrow = [&](const Values& all) {
    Values kept;
    for (size_t slot = 0; slot < all.size(); ++slot) {
      if (live[slot]) kept.push_back(all[slot]);
    }
    return kept;
  };
  // Only dead code reads the zeros that stand in for a dead slot.
  const auto widen = [&](Builder& owner, const Values& kept) {
    Values all;
    auto next = kept.begin();
    for (size_t slot = 0; slot < live.size(); ++slot) {
      const Value first = equal[slot] < slot ? all[equal[slot]] : kNoValue;
      all.push_back(live[slot] ? *next++ : first != kNoValue ? first : owner.Zeros(loop.shapes()[slot]));
    }
    return all;
  };
  return widen(builder, AddLoop(builder, narrow(loop.operands), [&](Builder& inner, size_t part, const Values& state) {
                 const Values results = inner.Inline(*loop.bodies[part], widen(inner, state));
                 return part == kLoopBody ? narrow(results) : results;
               }));
}

}  // namespace

Computation PruneLoopState(const Computation& computation) {
  if (!HasLoops(computation)) return computation;
  return Simplify(ApplyEverywhere(computation, /*control_flow_only=*/true,
                                  [](const Computation& part) { return RewriteLoops(part, Prune); }));
}

}  // namespace hlofarm::compiler
