#pragma once

#include "compiler/passes/passes.h"

namespace hlofarm::compiler {

// Merges a transform with one along the dimensions before its own, as JAX writes irfftn for a GPU.
//   before:  t = transpose(x)   u = ifft(t), length={m}   v = transpose(u)   y = irfft(v), length={n}
//   after:   y = irfft(x), length={m,n}
// On a GPU, it also writes the inverse of a computed array as a forward transform, between two swaps of the real and
// imaginary parts. The swaps fuse with their neighbours, and so does the scaling, which cuFFT leaves undone.
Computation SimplifyFfts(const Computation& computation, const PassOptions& options);

}  // namespace hlofarm::compiler
