// A fused loop is a loop that runs as one kernel, which spares it a launch for each step, and a GPU the wait for each
// predicate. Its computation is the loop itself, with its bodies not yet fused, and with its constant initial values.
#pragma once

#include "compiler/cost/cost_model.h"
#include "compiler/ir/computation.h"
#include "compiler/passes/passes.h"

namespace hlofarm::compiler {

// Wraps each loop that is worth a kernel in a call, which fusion leaves as it is. Its dots become multiplies and sums.
// A loop qualifies if its steps are small, or if it falls into independent tiles whose steps are (see tiling.h). It
// must hold no convolution, algorithm or opaque call. In a loop that does not qualify, inner loops still may.
Computation FuseSmallLoops(const Computation& computation, const PassOptions& options);

// Whether the body of a fused call is a fused loop.
inline bool IsFusedLoop(const Computation& body) { return body.Count(Opcode::kWhile) > 0; }

// Counts the work of all trips of a fused loop.
WorkCounts CountLoopWork(const Computation& kernel);

}  // namespace hlofarm::compiler
