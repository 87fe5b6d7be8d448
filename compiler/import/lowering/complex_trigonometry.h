// JAX writes the sine and cosine of a complex number as products of real functions. Its hyperbolic factors overflow
// before the products do, so the readers turn these formulas back into the ops that they stand for.
#pragma once

#include <optional>

#include "compiler/ir/builder.h"

namespace hlofarm::compiler::text {

// If `select` is the last op of such a formula, adds what replaces it. The rest of the formula becomes dead code.
std::optional<Value> RecognizeComplexSineOrCosine(Builder& builder, const Instruction& select);

}  // namespace hlofarm::compiler::text
