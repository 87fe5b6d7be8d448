// Follows a layout through the ops that cut or extend an array: slices, pads and concatenations.
#pragma once

#include <optional>

#include "compiler/passes/attention/graph.h"
#include "compiler/passes/attention/score_space.h"

namespace hlofarm::compiler::attention {

// If the view reads such an op, and within one of its operands, returns the view of that operand.
std::optional<View> BehindCut(const Graph& graph, const View& view);

// Returns where the view's elements lie in a slice or a concatenation that reads it. A slice must keep them all, or
// else take a single index beside them.
std::optional<Layout> LayoutAfterCut(const Graph& graph, const View& view, Value reader);

}  // namespace hlofarm::compiler::attention
