// Lays out the operands of integer dots as cuBLASLt's tensor core kernels need them.
#pragma once

#include "backends/ir.h"

namespace hlofarm::backends {

// Makes both operands of each dot of s8 contiguous along the contracted dimension, and aligns every side by padding
// with zeros. An operand that is laid out so already is read in place.
Computation AlignIntegerOperands(const Computation& computation);

}  // namespace hlofarm::backends
