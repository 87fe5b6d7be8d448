#pragma once

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// Does for the gradient of a scan what RecomputeDistantValues does for unrolled layers. The backward loop computes the
// inner values of an activation or a normalisation again, so the forward loop need not stack them.
//   before:  while { s = logistic(g)  t = 1 - s  stack g, s, t }   while { ... s[i] * t[i] * g[i] ... }
//   after:   while { s = logistic(g)  stack g }                    while { s = logistic(g[i])  ... s * (1 - s) * g[i]
//   ... }
// It expects canonical dots, and changes only loops whose stacks are large and get clearly smaller.
Computation RecomputeStackedValues(const Computation& computation);

}  // namespace hlofarm::compiler
