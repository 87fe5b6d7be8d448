// Joins reductions into one loop.
#pragma once

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// Returns the body that applies `body` to each of several sets of totals and elements.
Body SideBySide(const Computation& body, size_t copies);

// Makes one reduction of those that run over the same pairs of points (see pairwise.h), so that they share their work.
// The gradient of a function of distances has two, one for each point of a pair, in which the differences are mirrored.
//   before:  p = reduce(f((a - b)^2) * (a - b))   q = reduce(f((b - a)^2) * (b - a))
//   after:   g = f((a - b)^2)   p, q = reduce(g * (a - b), g * (b - a))
// With `merges_columns`, it does the same for any independent reductions of columns that read the same array, such as
// the sum and the sum of squares of a batch normalisation. That array is then read once.
Computation MergeReductions(const Computation& computation, bool merges_columns);

}  // namespace hlofarm::compiler
