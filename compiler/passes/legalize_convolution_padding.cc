#include <algorithm>

#include "compiler/passes/passes.h"
#include "compiler/passes/simplifier.h"

namespace hlofarm::compiler {
namespace {

Value Legalize(Builder& builder, Instruction op) {
  ConvolutionAttr attr = op.attr<ConvolutionAttr>();
  const Dims sizes = op.shape.dims;
  const bool gives_input = attr.kind == ConvolutionKind::kInputGradient;
  const Dims input = gives_input ? sizes : builder.dims(op.operands[0]);
  const Dims none(sizes.size(), 0);
  PadAttr extra{none, none, none};
  for (size_t dim = 0; dim < attr.window.size(); ++dim) {
    WindowDim& spatial = attr.window[dim];
    WindowDim even = spatial;
    even.pad_high = even.pad_low;
    // With a stride, the last window may not reach the padding in which the two differ.
    if (even.Positions(input[dim + 1]) == spatial.Positions(input[dim + 1])) spatial = even;
    const int64_t shared = std::min(spatial.pad_low, spatial.pad_high);
    extra.low[dim + 1] = std::exchange(spatial.pad_low, shared) - shared;
    extra.high[dim + 1] = std::exchange(spatial.pad_high, shared) - shared;
    if (gives_input) op.shape.dims[dim + 1] += extra.low[dim + 1] + extra.high[dim + 1];
  }
  op.SetAttributes(std::move(attr));
  if (gives_input) return builder.Slice(builder.Add(std::move(op)), extra.low, sizes);
  op.operands[0] = builder.Pad(op.operands[0], builder.Scalar(builder.type(op.operands[0]), 0), std::move(extra));
  return builder.Add(std::move(op));
}

}  // namespace

Computation LegalizeConvolutionPadding(const Computation& computation, const PassOptions& options) {
  if (options.sm == 0) return computation;
  return RewriteAndSimplify(computation, [&](Builder& builder, const Instruction& op) -> std::optional<Values> {
    if (op.opcode != Opcode::kConvolution || !LeavesConvolutionsWhole(options, op.type())) return std::nullopt;
    return Values{Legalize(builder, op)};
  });
}

}  // namespace hlofarm::compiler
