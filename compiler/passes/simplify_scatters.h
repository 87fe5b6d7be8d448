#pragma once

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// Simplifies scatters and gathers of whole rows. JAX differentiates an overwrite by scattering each update's number to
// every element of its row, gathering those back, and adding the updates whose numbers survived.
//  - Rows that repeat one element are moved as that element.
//      before:  t = scatter(broadcast(c), i, broadcast(n))   g = gather(t, i)
//      after:   t = scatter(broadcast(c), i, n)              g = broadcast(gather(t, i))
//  - A sum that keeps one update for each row drops the others by their indices, and so needs no wider totals.
//      before:  y = scatter(x, i, select(iota == gather(t, i), u, 0)), to_apply=add
//      after:   y = scatter(x, select(iota == gather(t, i), i, -1), u), to_apply=add, unique_indices=true
Computation SimplifyScatters(const Computation& computation);

}  // namespace hlofarm::compiler
