// A builder that simplifies each instruction as it is added, so every pass that builds through it leaves clean code. No
// rule changes a value, apart from the order in which a sum is taken.
#pragma once

#include <optional>

#include "compiler/ir/builder.h"
#include "compiler/ir/rewrite.h"

namespace hlofarm::compiler {

// Rewrites `computation` and its control-flow bodies through `rule` and that builder, then removes dead code.
Computation RewriteAndSimplify(const Computation& computation, const Rule& rule);

// Returns the scalar constant that fills `value`, or null.
const Tensor* SplatOf(const Builder& builder, Value value);

// These are the rules, by family. Each receives an instruction with simplified operands and returns its replacement.
std::optional<Value> SimplifyElementwise(Builder& builder, const Instruction& instruction);
std::optional<Value> SimplifyMovement(Builder& builder, const Instruction& instruction);
// This one handles the ops that may have several results: reductions, scatters and control flow.
std::optional<Values> SimplifyWithBodies(Builder& builder, const Instruction& instruction);

}  // namespace hlofarm::compiler
