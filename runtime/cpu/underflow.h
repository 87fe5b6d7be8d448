// XNNPACK and oneDNN's bf16 products flush denormals to zero. These say where that might change a result, so that the
// runtime can take another way there.
#pragma once

#include <cstdint>

#include "runtime/calls/gemm.h"

namespace hlofarm {

// Whether any finite number but zero lies outside 2^-50 to 2^50. If none does, then no sum, product or quotient of two
// of them is a denormal, and a sum of such products loses less to flushing than to rounding.
bool MayUnderflow(const float* numbers, int64_t count);
// The same for both operands of a product, of f32 or bf16.
bool MayUnderflow(const Gemm& gemm);

}  // namespace hlofarm
