// A matmul kernel reads a dynamic-slice of consecutive elements where it lies, such as one layer of a stack of weights.
// The kernel's body then holds the call of that slice, or of a widening of the right operand, before the call of the
// contraction.
#pragma once

#include "backends/ir.h"

namespace hlofarm::backends {

// Returns a body with the same parameters, whose s64 result holds the position of each of the slice's elements.
Computation PositionsOfSlice(const Computation& body, Value slice);

}  // namespace hlofarm::backends
