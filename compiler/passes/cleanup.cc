// The passes that only remove things.
#include <algorithm>

#include "compiler/ir/rewrite.h"
#include "compiler/passes/passes.h"

namespace hlofarm::compiler {
namespace {

Computation KeepLive(const Computation& computation) {
  std::vector<bool> live(computation.size());
  for (const Value value : Concat(computation.parameters, computation.results)) live[value] = true;
  for (Value value = computation.size() - 1; value >= 0; --value) {
    live[value] = live[value] || HasEffects(computation[value]);
    if (!live[value]) continue;
    for (const Value operand : computation[value].operands) live[operand] = true;
  }
  Computation kept;
  kept.instructions.reserve(std::ranges::count(live, true));
  std::vector<Value> copies(computation.size(), kNoValue);
  for (Value value = 0; value < computation.size(); ++value) {
    if (!live[value]) continue;
    copies[value] = kept.size();
    for (Value& operand : kept.instructions.emplace_back(computation[value]).operands) operand = copies[operand];
  }
  for (const Value value : computation.parameters) kept.parameters.push_back(copies[value]);
  for (const Value value : computation.results) kept.results.push_back(copies[value]);
  return kept;
}

}  // namespace

Computation InlineCalls(const Computation& computation) {
  return ApplyEverywhere(computation, /*control_flow_only=*/false, [](const Computation& part) {
    if (part.Count(Opcode::kCall) == 0) return part;
    return Rewrite(part, [](Builder& builder, const Instruction& call) -> std::optional<Values> {
      if (call.opcode != Opcode::kCall) return std::nullopt;
      return builder.Inline(*call.bodies[0], call.operands);
    });
  });
}

Computation RemoveDeadCode(const Computation& computation) {
  return ApplyEverywhere(computation, /*control_flow_only=*/false, KeepLive);
}

Computation RemoveBarriers(const Computation& computation) {
  return ApplyEverywhere(computation, /*control_flow_only=*/false, [](const Computation& part) {
    if (part.Count(Opcode::kOptimizationBarrier) == 0) return part;
    return KeepLive(Rewrite(part, [](Builder&, const Instruction& barrier) -> std::optional<Values> {
      if (barrier.opcode != Opcode::kOptimizationBarrier) return std::nullopt;
      return barrier.operands;
    }));
  });
}

}  // namespace hlofarm::compiler
