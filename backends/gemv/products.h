// Finds what one launch of the kernel for few rows computes.
#pragma once

#include <optional>

#include "backends/ir.h"

namespace hlofarm::backends {

inline constexpr int kMinGemvSm = 80;
inline constexpr int64_t kMaxGemvRows = 32;

// A canonical dot, seen as a few rows of inputs times a matrix of weights. The weights may be either operand.
struct FewRows {
  FewRows(const Computation& computation, const Instruction& dot);

  // These return row-major positions in the two operands and in the result.
  Index WeightAt(const Index& matrix, const Index& term, const Index& column) const {
    return matrix * (terms * columns) + (is_transposed ? column * terms + term : term * columns + column);
  }
  Index InputAt(const Index& matrix, const Index& row, const Index& term) const {
    return matrix * (rows * terms) + (is_transposed ? term * rows + row : row * terms + term);
  }
  Index ResultAt(const Index& matrix, const Index& row, const Index& column) const {
    return matrix * (rows * columns) + (is_transposed ? column * rows + row : row * columns + column);
  }

  bool is_transposed;  // Whether the weights are on the left.
  int64_t rows;
  int64_t columns;
  int64_t terms;
  int64_t batch;
  Value inputs;
  Value weights;
};

// Returns the value that an f32 was converted from, or else the value itself.
Value Unwidened(const Computation& computation, Value value);

// Returns the type in which the tensor cores can take the dot's operands, if any: bf16, f16, or f32 for TF32.
std::optional<Type> TensorCoreTypeOf(const Computation& computation, const Instruction& dot);

// Wraps each dot in a library call (see compiler/fusion/library_fusion.h), together with:
//  - the element-wise ops that compute its weights, such as those that widen and scale quantized ones;
//  - the views and converts of its inputs;
//  - the element-wise ops that follow it, as far as they have one result.
// Two dots of one shape whose results meet in such ops share a call.
Computation OutlineProducts(const Computation& computation);

}  // namespace hlofarm::backends
