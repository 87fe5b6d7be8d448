#pragma once

#include <algorithm>

#include "compiler/passes/expand/expr.h"

namespace hlofarm::compiler::text {

// Returns the running total of x along its last dimension, as JAX writes it.
inline expand::Expr CumulativeSum(expand::Expr x) {
  expand::Graph& graph = x.graph();
  const int64_t length = std::max<int64_t>(x.dims().back(), 1);
  std::vector<WindowDim> window(x.rank());
  window.back() = {.size = length, .pad_low = length - 1};
  const Values operands = graph.Use(expand::Exprs{x, graph.Scalar(x.type(), 0)});
  return graph.Wrap(graph.builder().Add(Opcode::kReduceWindow, x.shape(), operands, WindowAttr{window},
                                        {BinaryBody(Opcode::kAdd, x.type())}));
}

}  // namespace hlofarm::compiler::text
