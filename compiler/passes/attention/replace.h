// Finds and replaces the attention of one computation, without looking into its bodies.
#pragma once

#include <vector>

#include "compiler/passes/attention/graph.h"
#include "compiler/passes/passes.h"

namespace hlofarm::compiler::attention {

// Lists the dots whose results reach an exponential and then a sum, element by element. It is a quick first test.
Values FindProducts(const Graph& graph, int sm);

// The result may hold dead code. It returns nothing if there is nothing to replace.
std::optional<Computation> ReplaceAttention(const Computation& computation, const PassOptions& options);

}  // namespace hlofarm::compiler::attention
