// The attribute that fusion gives a loop whose trips are known. It is an IndexAttr with their number, unless the loop
// steps through stacks (see fusion/loops/stacks.h). It is then a table, s64[trips, slots], of where each trip finds its
// slice of each slot of the state, in bytes.
#pragma once

#include <optional>

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

inline bool HasStacks(const Instruction& loop) { return std::holds_alternative<Tensor>(loop.any_attributes()); }

// Returns nothing for a loop that runs its condition.
inline std::optional<int64_t> CountedTrips(const Instruction& loop) {
  if (!loop.attributes) return std::nullopt;
  return HasStacks(loop) ? loop.attr<Tensor>().shape().dims[0] : loop.index();
}

inline int64_t OffsetInStack(const Instruction& loop, int64_t trip, int64_t slot) {
  return loop.attr<Tensor>().GetInteger(trip * std::ssize(loop.operands) + slot);
}

}  // namespace hlofarm::compiler
