// Helpers for choosing how the operands of a contraction lie in memory.
#pragma once

#include "compiler/ir/builder.h"

namespace hlofarm::compiler {

// Transposes each matrix of a batch.
inline Value SwapSides(Builder& builder, Value matrices) {
  const int64_t batch = builder.shape(matrices).rank() - 2;
  return builder.Transpose(matrices, Join(Sequence(batch), {batch + 1, batch}));
}

// Returns an equal value that is no view, so that a dot has it in memory in row-major order. The simplifier removes it.
inline Value StoredCopy(Builder& builder, Value x) { return builder.Add(Opcode::kConvert, builder.shape(x), {x}); }

// Adds no op if the padding at the edges is empty, since even that would cost a copy.
inline Value PadEdgesWithZeros(Builder& builder, Value x, PadAttr padding) {
  const Dims none(padding.low.size(), 0);
  return padding.low == none && padding.high == none ? x : builder.Pad(x, builder.ZeroFor(x), std::move(padding));
}

// Pads one dimension with zeros to a multiple of `unit`.
inline Value PadToMultiple(Builder& builder, Value x, int64_t dim, int64_t unit) {
  PadAttr padding = PadAttr::None(builder.shape(x).rank());
  padding.high[dim] = RoundUp(builder.dims(x)[dim], unit) - builder.dims(x)[dim];
  return PadEdgesWithZeros(builder, x, std::move(padding));
}

// Whether a channels-last convolution has more taps than positions, as a filter's gradient does.
inline bool HasLargerWindowThanResult(const Instruction& convolution) {
  const std::vector<WindowDim>& window = convolution.attr<ConvolutionAttr>().window;
  return Product(WindowSizes(window)) > Product(std::span(convolution.shape.dims).subspan(1, window.size()));
}

}  // namespace hlofarm::compiler
