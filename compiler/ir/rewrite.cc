#include "compiler/ir/rewrite.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace hlofarm::compiler {
namespace {

// Many instructions share one body, so `done` remembers what each has become.
Computation ApplyOnceToEach(const Computation& computation, bool control_flow_only,
                            const std::function<Computation(const Computation&)>& pass,
                            absl::flat_hash_map<Body, Body>& done) {
  const auto is_entered = [&](const Instruction& instruction) {
    return !instruction.bodies.empty() && (!control_flow_only || Has(instruction.opcode, kControlFlow));
  };
  if (std::ranges::none_of(computation.instructions, is_entered)) return pass(computation);
  Computation copy = computation;
  for (Instruction& instruction : copy.instructions) {
    if (!is_entered(instruction)) continue;
    for (Body& body : instruction.bodies) {
      if (!done.contains(body)) done.emplace(body, MakeBody(ApplyOnceToEach(*body, control_flow_only, pass, done)));
      body = done[body];
    }
  }
  return pass(copy);
}

}  // namespace

Computation Rewrite(const Computation& computation, const Rule& rule, Builder&& builder) {
  std::vector<Value> copies(computation.size(), kNoValue);
  absl::flat_hash_map<Value, Values> replaced_results;
  for (const Value parameter : computation.parameters) {
    builder.SetOrigin(computation[parameter].origin);
    copies[parameter] = builder.Parameter(computation.shape(parameter));
  }
  for (Value value = 0; value < computation.size(); ++value) {
    if (computation[value].opcode == Opcode::kParameter) continue;
    Instruction instruction = computation[value];
    if (instruction.opcode == Opcode::kGetResult && copies[instruction.operands[0]] == kNoValue) {
      copies[value] = replaced_results[instruction.operands[0]][instruction.index()];
      continue;
    }
    for (Value& operand : instruction.operands) operand = copies[operand];
    builder.SetOrigin(instruction.origin);
    std::optional<Values> replacement = rule ? rule(builder, instruction) : std::nullopt;
    if (!replacement) {
      copies[value] = builder.Add(std::move(instruction));
    } else if (instruction.is_array()) {
      copies[value] = replacement->front();
    } else {
      replaced_results[value] = *std::move(replacement);
    }
  }
  return builder.Finish(ListOf<Values>(computation.results, [&](Value result) { return copies[result]; }));
}

Computation ApplyEverywhere(const Computation& computation, bool control_flow_only,
                            const std::function<Computation(const Computation&)>& pass) {
  absl::flat_hash_map<Body, Body> done;
  return ApplyOnceToEach(computation, control_flow_only, pass, done);
}

}  // namespace hlofarm::compiler
