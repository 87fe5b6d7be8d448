#pragma once

#include "compiler/passes/passes.h"

namespace hlofarm::compiler {

// Turns each sort whose comparator is an order on keys into plain sorts (see ir/comparators.h), one for each key.
//   before:  s, t, u = sort(x, iota, y), comparing abs(x)   v = slice(u), [0:5]
//   after:   k, p = sort(abs(x)), 5 elements with their places   v = gather(y, p)
// Only the first or last elements are sorted if nothing else is read. On a GPU, the sorted dimension becomes the last.
// Expects no calls and no dead code.
Computation CanonicalizeSorts(const Computation& computation, const PassOptions& options);

}  // namespace hlofarm::compiler
