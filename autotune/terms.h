// Which products make up one element of a dot or a convolution.
#pragma once

#include <functional>

#include "compiler/ir/computation.h"

namespace hlofarm {

// Row-major positions in an operand. A `first` below zero stands for padding.
struct Run {
  int64_t first = 0;
  int64_t stride = 1;
};

using RunVisitor = std::function<void(const Run& left, const Run& right, int64_t count)>;

// For a canonical op of a region, and the coordinates of an element of its result.
void ForEachRunOfProducts(const Computation& region, const Instruction& op, const Dims& at, const RunVisitor& visit);

}  // namespace hlofarm
