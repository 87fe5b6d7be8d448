// Chooses how a CPU computes a dot that is not tuned.
#pragma once

#include "backends/ir.h"

namespace hlofarm::backends {

// Whether each contraction multiplies floats, has a vector on one side, and finds the terms of a sum next to each other
// in memory. Lanes along the sums then beat any tile.
bool SuitsLanesAlongSums(const Computation& computation);

// Whether generated code is expected to beat oneDNN on each contraction.
bool OutrunsLibrary(const Computation& computation);

}  // namespace hlofarm::backends
