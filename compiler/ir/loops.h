#pragma once

#include <optional>

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// Whether a loop's body passes this part of the state on unchanged.
inline bool IsInvariant(const Instruction& loop, size_t slot) {
  return loop.bodies[1]->results[slot] == loop.bodies[1]->parameters[slot];
}

// Returns the trip count of a simplified `while` whose counter starts at a constant, steps by a constant, and is
// compared with a constant. Returns nothing for any other instruction of `computation`, or if the counter would wrap.
std::optional<int64_t> TripCount(const Computation& computation, const Instruction& loop);

}  // namespace hlofarm::compiler
