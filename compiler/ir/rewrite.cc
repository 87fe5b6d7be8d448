#include "compiler/ir/rewrite.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace hlofarm::compiler {
namespace {

// Applies a pass to a computation and its bodies, once to each distinct body.
class BodyWalker {
 public:
  BodyWalker(bool control_flow_only, const std::function<Computation(const Computation&)>& pass)
      : control_flow_only_(control_flow_only), pass_(pass) {}

  Computation Apply(const Computation& computation) {
    const auto is_entered = [&](const Instruction& instruction) {
      return !instruction.bodies.empty() && (!control_flow_only_ || Has(instruction.opcode, kControlFlow));
    };
    if (std::ranges::none_of(computation.instructions, is_entered)) return pass_(computation);
    Computation copy = computation;
    for (Instruction& instruction : copy.instructions) {
      if (!is_entered(instruction)) continue;
      for (Body& body : instruction.bodies) {
        if (!done_.contains(body)) {
          Body changed = MakeBody(Apply(*body));
          done_[body] = std::move(changed);
        }
        body = done_[body];
      }
    }
    return pass_(copy);
  }

 private:
  bool control_flow_only_;
  const std::function<Computation(const Computation&)>& pass_;
  absl::flat_hash_map<Body, Body> done_;  // Many instructions share one body.
};

}  // namespace

Computation Rewrite(const Computation& computation, Builder& builder, const Rule& rule) {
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
  Values results;
  for (const Value result : computation.results) results.push_back(copies[result]);
  return builder.Finish(results);
}

Computation Rewrite(const Computation& computation, const Rule& rule) {
  Builder builder;
  return Rewrite(computation, builder, rule);
}

Computation ApplyEverywhere(const Computation& computation, bool control_flow_only,
                            const std::function<Computation(const Computation&)>& pass) {
  return BodyWalker(control_flow_only, pass).Apply(computation);
}

}  // namespace hlofarm::compiler
