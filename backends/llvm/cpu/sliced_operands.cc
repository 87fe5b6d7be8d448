#include "backends/llvm/cpu/sliced_operands.h"

#include "compiler/ir/builder.h"

namespace hlofarm::backends {
namespace {

Value SkipReshapes(const Computation& computation, Value value) {
  while (computation[value].opcode == Opcode::kReshape) value = computation[value].operands[0];
  return value;
}

}  // namespace

std::optional<ConsecutiveSlice> FindConsecutiveSlice(const Computation& computation, Value value) {
  value = SkipReshapes(computation, value);
  const Instruction& slice = computation[value];
  const bool is_static = slice.opcode == Opcode::kSlice && Product(slice.attr<compiler::SliceAttr>().strides) == 1;
  if (slice.opcode != Opcode::kDynamicSlice && !is_static) return std::nullopt;
  const Instruction& whole = computation[SkipReshapes(computation, slice.operands[0])];
  if (whole.opcode != Opcode::kParameter) return std::nullopt;
  const Dims& sizes = computation.shape(slice.operands[0]).dims;
  bool spans = false;  // Whether the slice has several elements in an earlier dimension.
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (spans && slice.shape.dims[dim] != sizes[dim]) return std::nullopt;
    spans |= slice.shape.dims[dim] > 1;
  }
  return ConsecutiveSlice{value, whole.index()};
}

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
