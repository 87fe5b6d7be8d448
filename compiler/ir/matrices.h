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

// Whether a channels-last convolution has more taps than positions, as a filter's gradient does.
inline bool HasLargerWindowThanResult(const Instruction& convolution) {
  const std::vector<WindowDim>& window = convolution.attr<ConvolutionAttr>().window;
  return Product(WindowSizes(window)) > Product(std::span(convolution.shape.dims).subspan(1, window.size()));
}

}  // namespace hlofarm::compiler
