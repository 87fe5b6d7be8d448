// A rough time for a region, good to a factor of a few: enough to tell which regions matter, and how often to repeat
// one.
#pragma once

#include "artifact/provenance.h"
#include "compiler/ir/computation.h"

namespace hlofarm {

// On a GPU of this compute capability or, with an `sm` of 0, on a CPU.
Work WorkOf(const Computation& region, int sm);

double EstimateSeconds(const Computation& region, DeviceKind device);

// Of its operands and results.
int64_t InterfaceBytes(const Computation& region);

// The number of products in each sum of a dot or a convolution.
int64_t TermsOf(const Computation& computation, const Instruction& contraction);

}  // namespace hlofarm
