// The frame that passes share: copy a computation instruction by instruction, letting a rule step in.
#pragma once

#include <functional>
#include <optional>

#include "compiler/ir/builder.h"

namespace hlofarm {

// Gets an instruction whose operands are already values of the builder. Returns one value for each of its
// results, or nothing to keep it as it is.
using Rule = std::function<std::optional<Values>(Builder&, const Instruction&)>;

// Copies `computation` into `builder` through `rule`, and finishes it. Bodies are left alone.
Computation Rewrite(const Computation& computation, Builder& builder, const Rule& rule);
Computation Rewrite(const Computation& computation, const Rule& rule);

// Applies `pass` to every body at any depth, innermost first, and then to the computation itself.
// With `control_flow_only`, the scalar bodies of reductions and the like are left alone.
Computation ApplyEverywhere(const Computation& computation, bool control_flow_only,
                            const std::function<Computation(const Computation&)>& pass);

}  // namespace hlofarm
