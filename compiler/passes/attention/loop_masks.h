#pragma once

#include <set>

#include "compiler/ir/computation.h"

namespace hlofarm::compiler::attention {

// Whether the op costs next to nothing in the kernel that reads it.
bool IsCheapToRepeat(const Instruction& op);
// Returns the few such ops that make the array from smaller ones, or none if it is not made that way.
std::set<Value> FindRecipe(const Computation& computation, Value array);

// Moves the making of masks into the loops and branches of this computation that read them. JAX hoists it out of a
// scan, which hides the positions that a mask compares, and stores it for every head.
//   before:  m = pred[8,512,512] broadcast(compare(iota, iota))   while(x, m) { ... select(m, s, low) ... }
//   after:   while(x, m) { ... select(broadcast(compare(iota, iota)), s, low) ... }
// It copies the cheap code that makes an array from much smaller ones, and passes those in. The old operand stays,
// unread.
Computation SinkMasks(const Computation& computation);

}  // namespace hlofarm::compiler::attention
