#pragma once

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// Computes an element-wise value again for its distant readers, if its inputs are still in memory then. A backward pass
// thus keeps one array for an activation or a normalisation, and not each of their intermediate values.
//   before:  t = tanh(x)   y = dot(t + x, w)   ...   dx = dy * (1 - t * t) + x
//   after:   t = tanh(x)   y = dot(t + x, w)   ...   u = tanh(x)   dx = dy * (1 - u * u) + x
// A reader is distant once `min_contractions` dots or convolutions lie between. A value that such a dot reads is kept,
// since computing it again would take a kernel of its own. No later pass may merge equal instructions.
Computation RecomputeDistantValues(const Computation& computation, int min_contractions = 2);

}  // namespace hlofarm::compiler
