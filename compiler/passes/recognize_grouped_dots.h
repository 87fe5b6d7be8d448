#pragma once

#include "compiler/passes/passes.h"

namespace hlofarm::compiler {

// Finds the ragged dots that JAX has spelled out for a CPU, with a masked copy of the rows for each group.
//   before:  x' = select(begins <= row < ends, broadcast(x), 0)   y = dot(x', w), over the groups and the terms
//   after:   y = conditional(the groups are in order, grouped-dot(x, w, ends), a loop over the groups)
// Only negative sizes put the groups out of order.
Computation RecognizeGroupedDots(const Computation& computation, const PassOptions& options);

}  // namespace hlofarm::compiler
