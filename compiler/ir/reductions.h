// Facts about reductions that passes, fusion and code generation must agree on.
#pragma once

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// Shorter rows are not worth spreading over vector lanes or threads.
inline constexpr int64_t kMinRowLength = 16;

// Returns the number of elements that go into each result.
int64_t ReducedLength(const Instruction& reduce, const Shape& input);

// Whether the elements of each result are contiguous, and at least kMinRowLength in number. Such a reduction is spread
// over lanes or threads. Any other is a plain loop for each result.
bool IsRowReduction(const Instruction& reduce, const Shape& input);

// Returns the identity element of the commutative op `combiner`, for a real type.
Tensor IdentityOf(Opcode combiner, Type type);

}  // namespace hlofarm::compiler
