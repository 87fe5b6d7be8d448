// Some CPU libraries flush denormals to zero. These functions say where that might change a result, so that a handler
// can compute it in another way.
#pragma once

#include <cstdint>

#include "runtime/calls/gemm.h"

namespace hlofarm::runtime {

// Returns whether any finite number but zero lies outside 2^-50 to 2^50. If none does, then no sum, product or quotient
// of two of them is a denormal, and a sum of such products loses less to flushing than to rounding.
bool MayUnderflow(const float* numbers, int64_t count);
// Does the same for both operands of an f32 or bf16 matmul.
bool MayUnderflow(const Gemm& gemm);

}  // namespace hlofarm::runtime
