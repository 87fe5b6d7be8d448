// A matrix product in the form that BLAS libraries take.
#pragma once

#include <array>

#include "runtime/device/engine.h"

namespace hlofarm {

struct GemmOperand {
  std::byte* data = nullptr;
  Type type = Type::kF32;
  bool transposed = false;  // Columns are contiguous, not rows.
  int64_t leading = 1;      // The stride of the other side.
  Dims batch_strides;

  // The first element of the matrix at a row-major position in a batch of the given sizes.
  std::byte* Matrix(const Dims& batch, int64_t position) const;
};

// out[m, n] = lhs[m, k] rhs[k, n], where `out` is never transposed. The batch has as few dimensions as the strides
// allow, none of size 1.
struct Gemm {
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  Dims batch;
  GemmOperand lhs;
  GemmOperand rhs;
  GemmOperand out;

  std::array<GemmOperand*, 3> operands() { return {&lhs, &rhs, &out}; }
  // Whether each matrix lies without gaps.
  bool IsDense() const;
  std::string ToString() const;
};

// The same product as a sum of several over parts of k, none of which is too long for one running sum.
std::vector<Gemm> SplitSum(const Gemm& gemm);

// For a step whose output is not empty.
absl::StatusOr<Gemm> MakeGemm(const MatmulStep& step, const CallAddresses& at);

}  // namespace hlofarm
