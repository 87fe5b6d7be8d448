#pragma once

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// Turns a dot that applies a tiny matrix to inner dimensions of a large array into multiplies and sums. They keep the
// array's dimensions and its order, where a matmul would need a transposed copy, and compute in f32 or wider.
//   before:  y = f32[2,64,512] dot(f32[2,3] m, f32[64,3,512] x)
//   after:   p = f32[64,3,2,512] multiply(broadcast(m), broadcast(x))   y = transpose(reduce(p), dimensions={1})
Computation ExpandShortSums(const Computation& computation);

}  // namespace hlofarm::compiler
