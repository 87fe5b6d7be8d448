// The passes that work on loops. Each expects a simplified computation, and also rewrites loops inside other bodies.
#pragma once

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// Drops the state that neither a result, the condition nor an effect depends on. It also merges parts of the state that
// are equal on every trip, such as two counters with the same start and step.
Computation PruneLoopState(const Computation& computation);

// Replaces a loop by copies of its body if it makes at most one trip, or a few trips of element-wise ops. Those then
// fuse with each other and with their neighbours, as do the rounds of a generator of random bits.
Computation UnrollShortLoops(const Computation& computation);

// Computes before a loop what is the same on every trip, and passes it in as further state. With w never changing:
//   before:  while(x, w) { x = x * reduce(exponential(w)) }
//   after:   s = reduce(exponential(w))   while(x, s) { x = x * s }
// These stay in the loop: views, cheap values that are larger than what they are computed from, the widening of
// quantized weights, whatever is behind an optimization barrier, opaque calls, and values that together would take more
// memory than the loop's own arrays.
Computation HoistLoopInvariants(const Computation& computation);

}  // namespace hlofarm::compiler
