// Kernels compute on narrow floats in f32, and need not round after every op. These functions say where they must, so
// that all readers of a value see the same number, and a program can recover the rounding error of a sum.
#pragma once

#include <vector>

#include "compiler/ir/builder.h"

namespace hlofarm::compiler {

// Says for each value whether it is a sum of narrow floats that the program may go on to cancel, as in (a + b) - a.
std::vector<bool> FindCancelledSums(const Computation& computation);

// Says for each value of a kernel's body whether to round it before anything reads it. That applies to a sum within a
// sum, and to whatever is converted or has several readers.
std::vector<bool> FindValuesToRound(const Computation& body);

// A kernel cannot see the readers of a value that is also computed elsewhere, so whoever duplicates an op adds each
// copy with this. Where the op adds excess precision, a reduce-precision to its own type follows it.
Value AddRounded(Builder& builder, Instruction op);
// Whether the op is a reduce-precision to its own type, as AddRounded adds.
bool RoundsToOwnType(const Instruction& op);

}  // namespace hlofarm::compiler
