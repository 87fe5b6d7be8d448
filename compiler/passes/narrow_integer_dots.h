// Gives dots of integers the narrow operands that hardware multiplies fastest.
#pragma once

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// Makes each canonical dot of integers multiply s8 or s16 operands into s32 sums, wherever that gives the same result.
// It looks through the converts that widened the operands. With a of type s8 and b of type u8:
//   before:  y = s32[4,4] dot(s32[4,4] convert(a), s32[4,4] convert(b))
//   after:   y = s32[4,4] dot(s16[4,4] convert(a), s16[4,4] convert(b))
Computation NarrowIntegerDots(const Computation& computation);

// Does the same for a back end: it first turns convolutions into dots, and simplifies nothing else.
Computation ContractionsToNarrowDots(const Computation& computation);

}  // namespace hlofarm::compiler
