// The framework that passes share. It copies a computation one instruction at a time, and lets a rule replace each.
#pragma once

#include <functional>
#include <optional>

#include "compiler/ir/builder.h"

namespace hlofarm::compiler {

// A rule receives an instruction whose operands are already values of the builder. It returns one value for each of the
// instruction's results, or nothing to keep the instruction as it is.
using Rule = std::function<std::optional<Values>(Builder&, const Instruction&)>;

// Copies `computation` into `builder` through `rule`, and finishes it. Bodies are left alone.
Computation Rewrite(const Computation& computation, const Rule& rule, Builder&& builder = Builder());

// Applies `pass` to every body at any depth, innermost first, and then to the computation itself.
// With `control_flow_only`, the scalar bodies of reductions and the like are left alone.
Computation ApplyEverywhere(const Computation& computation, bool control_flow_only,
                            const std::function<Computation(const Computation&)>& pass);

}  // namespace hlofarm::compiler
