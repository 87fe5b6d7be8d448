#include "compiler/ir/loop_rewrite.h"

#include <algorithm>
#include <map>

#include "compiler/ir/loops.h"
#include "compiler/ir/rewrite.h"

namespace hlofarm::compiler {

Computation RewriteLoops(const Computation& computation, const LoopRule& rule) {
  std::map<Value, LoopContext> contexts;
  const auto note_read = [&](Value value) {
    const Instruction& op = computation[value];
    const bool is_part = op.opcode == Opcode::kGetResult;
    const auto loop = contexts.find(is_part ? op.operands[0] : value);
    if (loop != contexts.end() && op.is_array()) loop->second.is_read[is_part ? op.index() : 0] = true;
  };
  for (Value value = 0; value < computation.size(); ++value) {
    const Instruction& op = computation[value];
    if (op.opcode == Opcode::kWhile)
      contexts[value] = {std::vector<bool>(op.operands.size()), TripCount(computation, op)};
    std::ranges::for_each(op.operands, note_read);
  }
  if (contexts.empty()) return computation;
  std::ranges::for_each(computation.results, note_read);
  auto next = contexts.begin();
  return Rewrite(computation, [&](Builder& builder, const Instruction& op) {
    return op.opcode == Opcode::kWhile ? rule(builder, op, (next++)->second) : std::nullopt;
  });
}

Values AddLoop(Builder& builder, const Values& state, const LoopFiller& fill) {
  auto shapes = ListOf<std::vector<Shape>>(state, [&](Value value) { return builder.shape(value); });
  std::vector<Body> bodies;
  for (const size_t part : {kLoopCondition, kLoopBody}) {
    Builder inner;
    const auto parameters = ListOf<Values>(shapes, [&](const Shape& shape) { return inner.Parameter(shape); });
    bodies.push_back(MakeBody(inner.Finish(fill(inner, part, parameters))));
  }
  return builder.AddMulti(Opcode::kWhile, std::move(shapes), state, {}, std::move(bodies));
}

bool AnyInstruction(const Computation& computation,
                    const std::function<bool(const Computation& owner, const Instruction&)>& holds) {
  return std::ranges::any_of(computation.instructions, [&](const Instruction& op) {
    const auto holds_inside = [&](const Body& body) { return AnyInstruction(*body, holds); };
    return holds(computation, op) || (Has(op.opcode, kControlFlow) && std::ranges::any_of(op.bodies, holds_inside));
  });
}

bool HasLoops(const Computation& computation) {
  return AnyInstruction(computation,
                        [](const Computation&, const Instruction& op) { return op.opcode == Opcode::kWhile; });
}

}  // namespace hlofarm::compiler
