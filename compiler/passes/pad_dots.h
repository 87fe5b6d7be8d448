#pragma once

#include "compiler/passes/passes.h"

namespace hlofarm::compiler {

// Says how much work a dot must have to be worth padding.
struct PaddedDots {
  int64_t min_multiplications = int64_t{1} << 30;  // A smaller dot gains too little to pay for further kernels.
  // The slow kernels lose the time that it takes to copy a byte in this many multiplications.
  int64_t multiplications_per_copied_byte = 64;
};

// On a GPU, pads the sides of a large canonical dot whose rows are not a multiple of 16 bytes, because the fast kernels
// need that. Element-wise ops, reductions and further dots go on with the padded array, so it is not copied.
//   before:  x = bf16[m,50257] dot(a, w)   y = f(x, reduce(x))   z = dot(y, v)
//   after:   x = bf16[m,50304] dot(a, pad(w))   y = f(x, reduce(select(iota < 50257, x, identity)))
//            z = dot(select(iota < 50257, y, 0), pad(v))
// Any other op reads a slice.
Computation PadDots(const Computation& computation, const PassOptions& options, const PaddedDots& limits = {});

}  // namespace hlofarm::compiler
