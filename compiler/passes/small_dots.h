// Turns canonical dots that a library would do badly into multiplies and sums, which fuse with their neighbours. Those
// compute in f32 or wider, whatever precision the dot allows.
#pragma once

#include "compiler/passes/passes.h"

namespace hlofarm::compiler {

// Rewrites a dot of many tiny matrices, of many pairs of a vector and a thin matrix, or of a long, thin matrix and a
// tiny one. So it does one with only a few sums, such as that of two vectors. On a GPU it also rewrites that of a
// vector and a long matrix, if that is thin or holds integers.
//   before:  y = f32[1000,3,3] dot(f32[1000,3,3] a, f32[1000,3,3] b)
//   after:   p = f32[1000,3,3,3] multiply(broadcast(a), broadcast(b))   y = reduce(p), dimensions={2}
Computation ExpandSmallDots(const Computation& computation, const PassOptions& options);

// Whether that pass rewrites a large batch of matmuls with these sides, on any target.
bool HasSmallSides(int64_t rows, int64_t columns, int64_t terms);

// Rewrites every dot in that way.
Computation ExpandAllDots(const Computation& computation);

}  // namespace hlofarm::compiler
