// The description of a matmul that the handlers of all libraries share.
#pragma once

#include <optional>
#include <vector>

#include "runtime/calls/operands.h"

namespace hlofarm::runtime {

// A batch of strided matrices, whose strides count elements. Either the row stride or the column stride is 1, and the
// other is at least the length of that contiguous side. A batch stride of an input may be 0.
struct Matrices {
  artifact::Place place;
  Type type = Type::kF32;
  int64_t row_stride = 1;
  int64_t column_stride = 1;
  Dims batch_strides;
  HF_FIELDS(Matrices, place, type, row_stride, column_stride, batch_strides);
};

// The arithmetic that a GPU's library uses for a matmul.
enum class MatmulCompute : uint8_t { kF32, kTF32, kF32FastAccumulation, kF64 };

// Computes out[m, n] = lhs[m, k] rhs[k, n] for each index of `batch`, which may have any rank.
struct MatmulAttributes {
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  Dims batch;
  Matrices lhs;
  Matrices rhs;
  Matrices out;
  std::vector<EpilogueOp> epilogue;  // A matmul with an epilogue has no batch, and a dense row-major `out`.
  HF_FIELDS(MatmulAttributes, m, n, k, batch, lhs, rhs, out, epilogue);

  bool HasEmptyOutput() const { return m == 0 || n == 0 || Contains(batch, 0); }
  // Returns whether all three matrices are f32, and there is no epilogue.
  bool IsPlainF32() const;
  std::optional<CallInfo> Inspect(CallBounds& bounds) const;
};

}  // namespace hlofarm::runtime
