// A dot's algorithm says what its operands are rounded to, and how many matmuls of their parts are summed.
#pragma once

#include <functional>

#include "base/status.h"
#include "compiler/ir/builder.h"

namespace hlofarm::compiler {

// Refuses, by name, an algorithm that the target cannot compute. An `sm` of 0 means a CPU. Any storage types are
// accepted, since ApplyDotAlgorithm converts them. Only an f8 algorithm takes its types from the operands.
absl::Status CheckDotAlgorithm(DotAlgorithm algorithm, Type lhs, Type rhs, Type result, int sm);

// Adds one dot without an algorithm, whose result is at least f32.
using PlainDot = std::function<Value(Value lhs, Value rhs, Precision precision)>;

// Expands a checked algorithm into plain dots, in which every multiplication is exact.
Value ApplyDotAlgorithm(Builder& builder, DotAlgorithm algorithm, Value lhs, Value rhs, const PlainDot& dot);

}  // namespace hlofarm::compiler
