#pragma once

#include "compiler/passes/passes.h"

namespace hlofarm::compiler {

// Gives each scatter the form that is accurate and that many threads can share:
//  - A scatter of several arrays that do not depend on each other, such as the parts of a complex sum, becomes several.
//  - A sum is taken in a type that is wide enough for the number of its terms. On a GPU, large totals take a few
//    columns at a time. A large sum of rows is sorted instead (see sorted_sums.h).
//  - Many updates of few elements go to private copies of the operand, which are then reduced.
//  - On a GPU, an overwrite first finds the last update of each window, and drops the others.
//  - A stencil, which overwrites most of an array at a fixed place with a function of that array, becomes a select.
//    That also holds for a dynamic-update-slice.
//      before:  y = scatter(x, {1}, f(slice(x)))
//      after:   y = select(pad(true, false), pad(f(slice(x))), x)
Computation LowerScatters(const Computation& computation, const PassOptions& options);

}  // namespace hlofarm::compiler
