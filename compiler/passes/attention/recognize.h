#pragma once

#include "compiler/passes/passes.h"

namespace hlofarm::compiler {

// Replaces attention and its gradient by the ops of compiler/ir/attention.h, however they are spelled.
//   before:  s = select(mask, dot(q, k) * scale, low)   e = exp(s - max(s))   y = dot(e / sum(e), v)
//   after:   y = attention(q, k, v), with the mask and the scale in its bodies
// It matches no sequence of ops. It reads the code around each dot as algebra, and proves what the later dots compute.
// Attention is left as it is if anything else needs its scores. It expects simplified code, with its dots as written.
Computation RecognizeAttention(const Computation& computation, const PassOptions& options);

}  // namespace hlofarm::compiler
