// A matmul in the form that BLAS libraries take.
#pragma once

#include <array>
#include <vector>

#include "runtime/calls/attributes.h"

namespace hlofarm::runtime {

// One of the three batches of matrices in a Gemm.
struct GemmOperand {
  std::byte* data = nullptr;
  Type type = Type::kF32;
  bool transposed = false;  // Whether its columns are contiguous, and not its rows.
  int64_t leading = 1;      // The stride of the side that is not contiguous.
  Dims batch_strides;

  // Returns the first element of the matrix at a row-major position in a batch of the given sizes.
  std::byte* Matrix(const Dims& batch, int64_t position) const;
};

// Computes out[m, n] = lhs[m, k] rhs[k, n], where `out` is never transposed. The batch has as few dimensions as the
// strides allow, and none of size 1.
struct Gemm {
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  Dims batch;
  GemmOperand lhs;
  GemmOperand rhs;
  GemmOperand out;

  std::array<GemmOperand*, 3> operands() { return {&lhs, &rhs, &out}; }
  // Returns whether each matrix is stored without gaps.
  bool IsDense() const {
    return lhs.leading == (lhs.transposed ? m : k) && rhs.leading == (rhs.transposed ? k : n) && out.leading == n;
  }
  std::string ToString() const;
};

// Splits a matmul along k into parts that add up to it, none of which is too long for one running sum.
std::vector<Gemm> SplitSum(const Gemm& gemm);

// The matmul's output must not be empty. Without a site, the result has null addresses.
absl::StatusOr<Gemm> MakeGemm(const MatmulAttributes& matmul, const CallSite* site = nullptr);

// The ways to cut a batch of any rank into calls to a GPU library, which takes one batch dimension. Tuned artifacts
// store these numbers in their algorithms.
enum class Batching : uint8_t {
  kStrided,        // The largest batch dimension is the library's, and a loop of calls covers the others.
  kPointerArrays,  // A table gives the address of every matrix.
  kOneByOne,       // Each matrix gets a call of its own.
};

// The matrices of one operand in a call. It has either every start, or the first start and a stride in elements.
struct MatrixList {
  std::vector<std::byte*> starts;
  int64_t stride = 0;
};

// One call of the library, which multiplies `count` pairs of matrices.
struct GemmCall {
  int64_t count = 1;
  MatrixList lhs;
  MatrixList rhs;
  MatrixList out;
};

// Lists the fastest way first. The later ones ask less of the library, for shapes where it has no other algorithm.
std::vector<Batching> BatchingsToTry(const Gemm& gemm);
std::vector<GemmCall> SplitIntoCalls(Gemm gemm, Batching batching);

// Some CPU libraries flush denormals to zero. These functions say where that might change a result, so that a handler
// can compute it in another way.
//
// Returns whether any finite number but zero lies outside 2^-50 to 2^50. If none does, then no sum, product or quotient
// of two of them is a denormal, and a sum of such products loses less to flushing than to rounding.
bool MayUnderflow(const float* numbers, int64_t count);
// Does the same for both operands of an f32 or bf16 matmul.
bool MayUnderflow(const Gemm& gemm);

}  // namespace hlofarm::runtime
