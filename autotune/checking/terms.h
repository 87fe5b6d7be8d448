// Lists the terms whose sum is one element of a dot or a convolution.
#pragma once

#include <functional>

#include "compiler/ir/computation.h"

namespace hlofarm::autotune {

// Evenly spaced row-major positions in an operand. A `first` below zero stands for padding.
struct StridedRange {
  int64_t first = 0;
  int64_t stride = 1;
};

// Receives `count` terms, each the product of one element of the left operand and one of the right.
using TermVisitor = std::function<void(const StridedRange& left, const StridedRange& right, int64_t count)>;

// Visits the terms of the element at the coordinates `at`. The op must be in the canonical form that the passes give
// it.
void ForEachTermRange(const compiler::Computation& computation, const compiler::Instruction& op, const Dims& at,
                      const TermVisitor& visit);

}  // namespace hlofarm::autotune
