#pragma once

#include "absl/container/inlined_vector.h"
#include "autotune/checking/error_bounds.h"

namespace hlofarm::autotune {

// Evaluates a scalar body, such as a reduction's. `List` holds values with errors.
template <typename List>
List CallWithError(const compiler::Computation& body, const List& arguments) {
  absl::InlinedVector<ValueWithError, 8> values;
  for (const compiler::Instruction& op : body.instructions) {
    absl::InlinedVector<ValueWithError, 3> operands;
    for (const compiler::Value operand : op.operands) operands.push_back(values[operand]);
    values.push_back(op.opcode == compiler::Opcode::kParameter ? arguments[op.index()]
                     : op.opcode == compiler::Opcode::kConstant
                         ? ValueWithError::Exactly(op.type(), compiler::interpreter::Load(op.attr<Tensor>(), 0))
                         : EvaluateWithError(op, body[op.operands[0]].type(), operands));
  }
  return compiler::ListOf<List>(body.results, [&](compiler::Value result) { return values[result]; });
}

}  // namespace hlofarm::autotune
