// Computes a dot of two complex arrays as one real dot, which reads the parts interleaved as they lie in memory. It has
// the multiplications of the four dots of the parts, but moves a fraction of their bytes.
#pragma once

#include "compiler/passes/expand/expr.h"

namespace hlofarm::compiler::expand {

// It is false where the four dots become multiplies and sums, which fuse into one kernel.
bool SuitsOneRealDot(const Instruction& dot, const Dims& lhs_dims);

// The operands and the result are real arrays, whose last dimension holds the two parts of each number.
Expr OneRealDot(const Instruction& dot, Expr lhs, Expr rhs);

}  // namespace hlofarm::compiler::expand
