#include <algorithm>

#include "compiler/passes/passes.h"
#include "compiler/passes/simplifier.h"

namespace hlofarm::compiler {
namespace {

// Returns the permutation that the operands share, if each is transposed by it or is a broadcast that can follow it at
// no cost.
const Dims* SharedPermutation(const Builder& builder, const Instruction& op) {
  const Dims* shared = nullptr;
  for (const Value operand : op.operands) {
    const Instruction& source = builder[operand];
    if (source.opcode != Opcode::kTranspose) continue;
    if (builder[source.operands[0]].opcode == Opcode::kDot || (shared && *shared != source.dims())) return nullptr;
    shared = &source.dims();
  }
  const auto can_follow = [&](Value operand) {
    const Instruction& source = builder[operand];
    if (source.opcode == Opcode::kBroadcast) return std::ranges::is_sorted(Pick(*shared, source.dims()));
    return source.opcode == Opcode::kTranspose || source.opcode == Opcode::kIota;
  };
  return shared && std::ranges::all_of(op.operands, can_follow) ? shared : nullptr;
}

}  // namespace

Computation SinkTransposes(const Computation& computation) {
  return RewriteAndSimplify(computation, [](Builder& builder, const Instruction& op) -> std::optional<Values> {
    const Dims* permutation = Has(op.opcode, kElementwise) ? SharedPermutation(builder, op) : nullptr;
    if (!permutation) return std::nullopt;
    const Dims inverse = InversePermutation(*permutation);
    Instruction before = op;
    before.shape.dims = Pick(op.shape.dims, inverse);
    for (Value& operand : before.operands) operand = builder.Transpose(operand, inverse);
    return Values{builder.Transpose(builder.Add(std::move(before)), *permutation)};
  });
}

}  // namespace hlofarm::compiler
