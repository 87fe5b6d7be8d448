#pragma once

#include "compiler/passes/passes.h"

namespace hlofarm::compiler {

// Cuts a canonical dot with very many terms into a batch of shorter ones, and sums their results. One long sum would
// lose accuracy, and would occupy few threads.
//   before:  y = f32[8,8] dot(f32[8,1048576] a, f32[1048576,8] b)
//   after:   p = f32[2048,8,8] dot(f32[2048,8,512] a', f32[2048,512,8] b')   y = f32[8,8] reduce(p), dimensions={0}
// A dot of two vectors becomes a multiply and a reduction. Integer and f64 dots are accurate enough, so they stay.
Computation SplitLongDots(const Computation& computation, const PassOptions& options);

}  // namespace hlofarm::compiler
