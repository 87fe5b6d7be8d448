#pragma once

#include "backends/ir.h"
#include "base/status.h"

namespace hlofarm::backends::triton {

// Moves each dot into a library call whose body is a Triton fusion, and leaves the other ops outside.
// A fusion is a block of attention, dots of one shape whose results meet, or one dot. It takes in the producers that
// Triton supports, up to any reduction, and as much of what follows as works element by element:
//   before:  d = dot(convert(x), w)   b = add(d, bias)   s = reduce(b)   y = divide(b, broadcast(s))
//   after:   b = call(x, w, bias)                        s = reduce(b)   y = divide(b, broadcast(s))
// Every dot must pass CheckInstruction.
absl::StatusOr<Computation> ExtractFusions(Computation computation, int sm);

}  // namespace hlofarm::backends::triton
