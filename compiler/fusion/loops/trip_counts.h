#pragma once

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// Gives each counted loop of the computation itself its trip count as an IndexAttr, and an empty condition. A counter
// that only the condition read is no longer updated, which saves a kernel on each trip.
Computation CountTrips(const Computation& computation);

}  // namespace hlofarm::compiler
