// Chooses how a CPU computes a dot that is not tuned.
#pragma once

#include <optional>

#include "backends/llvm/cpu/streaming.h"

namespace hlofarm::backends {

// Returns the side of a dot of floats that has a large operand which is streamed, or which is stored narrow and used
// too few times to be worth a wide copy.
std::optional<Side> FindWeights(const Computation& computation, Value dot);

// Whether each contraction multiplies floats, has a vector on one side, and finds the terms of a sum next to each other
// in memory. Lanes along the sums then beat any tile, unless the matrix is large
// enough to be streamed.
bool SuitsLanesAlongSums(const Computation& computation);

// Whether generated code is expected to beat oneDNN on each contraction.
bool OutrunsLibrary(const Computation& computation);

}  // namespace hlofarm::backends
