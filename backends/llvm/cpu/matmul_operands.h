// Gives the operands of dots and convolutions the types and layouts that the CPU's matmul kernel reads.
#pragma once

#include <functional>

#include "backends/ir.h"
#include "compiler/ir/builder.h"

namespace hlofarm::backends {

// Whether the kernel finds each term of a convolution's windows in a list of offsets. That suits a window whose taps
// have few features, and one that is larger than the result, as in a filter's gradient.
bool ListsTerms(const Instruction& convolution, const Shape& input);

// Copies a computation, and lets `replace` add each dot. That also gets the dot's place in `computation`.
Computation RewriteDots(
    const Computation& computation,
    const std::function<Value(compiler::Builder&, const Instruction& dot, Value original)>& replace);

// Afterwards:
//  - Narrow floats are f32, except in a dot's right operand, which is widened as it is packed.
//  - Weights (see FindWeights) are on the right.
//  - A dot of s8 or s16 has an even number of terms, and a row-major left operand of s16 and result.
//  - A convolution whose terms are listed has no padding.
Computation PrepareMatmulOperands(const Computation& computation);

}  // namespace hlofarm::backends
