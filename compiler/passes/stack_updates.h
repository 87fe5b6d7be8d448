// Updates of one layer of a stacked array, such as a cache, in a program whose layers are unrolled.
#pragma once

#include "compiler/fusion/fusion.h"
#include "compiler/ir/scatters.h"

namespace hlofarm::compiler {

// Turns a small update of a layer that is taken out of a stack and put back into an update of the stack, which is then
// made in place. Stacking the updated layers again, all of them and in their order, also counts as putting them back.
//   before:  k = dynamic-update-slice(s[3], x, i)   t = dynamic-update-slice(s, k, 3, 0)
//   after:   t = dynamic-update-slice(s, x, 3, i)   k = t[3]
Computation UpdateStacksInPlace(const Computation& computation);

// Whether an op that updates only one slice of an array, with `count` elements, replaces all of those. `owner` is a
// computation or a builder.
bool ReplacesSlice(const auto& owner, const Instruction& update, int64_t count) {
  if (!UpdatesInPlace(update.opcode) || owner.shape(UpdatesOf(update)).Count() != count) return false;
  return update.opcode == Opcode::kDynamicUpdateSlice ||
         (owner.shape(update.operands[1]).Count() == 1 && ReturnsUpdates(*update.bodies[0]));
}

}  // namespace hlofarm::compiler
