#pragma once

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// Says when a dot's operand is computed again, which costs one more store of it.
struct RecomputedOperands {
  int min_contractions = 24;  // This many lie between the value and the dot, which is more than in one layer.
  int64_t min_bytes = 32 << 20;
  int64_t min_multiplications = 4096;  // Each element takes part in this many, so that the store hardly counts.
};

// Does what the function in passes.h does, and also recomputes large values for distant dots. A backward pass then
// keeps neither the result of an activation nor that of a normalisation for a weight's gradient. Each is a further
// result of the kernel that computes its own gradient from the same inputs.
Computation RecomputeDistantValues(const Computation& computation, const RecomputedOperands& operands);

}  // namespace hlofarm::compiler
