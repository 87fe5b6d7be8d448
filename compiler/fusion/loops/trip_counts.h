#pragma once

#include "compiler/ir/loop_rewrite.h"

namespace hlofarm::compiler {

// Gives each counted loop of the computation itself its trip count as an IndexAttr, and an empty condition. A counter
// that only the condition read is no longer updated, which saves a kernel on each trip.
Computation CountTrips(const Computation& computation);

// Does that to the condition and the counter of one counted loop, and leaves its attribute to the caller.
void DropCondition(Instruction& loop, const LoopContext& context);

}  // namespace hlofarm::compiler
