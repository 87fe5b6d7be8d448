// Estimates a computation's time to within a factor of a few. That is enough to tell which computations matter, and how
// often to repeat one when timing it.
#pragma once

#include "compiler/ir/computation.h"
#include "options/target.h"

namespace hlofarm::compiler {

// The least work that one run of a computation must do.
struct WorkCounts {
  double multiply_adds = 0;  // Those of dots and convolutions.
  double operations = 0;     // All other operations on elements.
  double bytes = 0;          // The bytes read from operands and written to results.
};
WorkCounts CountWork(const Computation& computation);
double EstimateSeconds(const Computation& computation, options::DeviceKind device);
// Returns the total size of the computation's parameters and results.
int64_t InterfaceBytes(const Computation& computation);
// Returns the number of terms in each sum of a dot or a convolution.
int64_t TermsOf(const Computation& computation, const Instruction& contraction);

}  // namespace hlofarm::compiler
