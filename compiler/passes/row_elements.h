#pragma once

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// Rewrites the gathers and scatters that take one element of each row, as a cross-entropy and its gradient do, so that
// neither needs a whole array in memory. A gather moves ahead of the element-wise ops that compute its operand:
//   before:  p = convert(x) - broadcast(lse)   y = gather(p, labels)
//   after:   y = convert(gather(x, labels)) - lse
// A scatter into equal elements becomes a select:
//   before:  g = scatter(broadcast(0), labels, u), to_apply=add
//   after:   g = select(iota == broadcast(labels), broadcast(0 + u), broadcast(0))
// The rows may be numbered by batching dimensions, or by iotas among the indices.
Computation FuseRowElements(const Computation& computation);

}  // namespace hlofarm::compiler
