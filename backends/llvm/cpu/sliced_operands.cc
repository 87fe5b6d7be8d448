#include "backends/llvm/cpu/sliced_operands.h"

#include "compiler/ir/builder.h"

namespace hlofarm::backends {
// It takes the same slice of an array of positions, so that the starts are clamped alike.
Computation PositionsOfSlice(const Computation& body, Value slice) {
  compiler::Builder builder;
  Values parameters;
  for (const Value parameter : body.parameters) parameters.push_back(builder.Parameter(body.shape(parameter)));
  Instruction op = body[slice];
  Computation starts = body;
  starts.results.assign(op.operands.begin() + 1, op.operands.end());
  const Shape& whole = body.shape(op.operands[0]);
  const Value positions = builder.Reshape(builder.Iota({Type::kS64, {whole.Count()}}, 0), whole.dims);
  op.operands = compiler::Concat(Values{positions}, builder.Inline(starts, parameters));
  op.shape.type = Type::kS64;
  return builder.Finish(builder.Add(std::move(op)));
}

}  // namespace hlofarm::backends
