// The reference interpreter. Passes and back ends are checked against it, so it shares no code with them.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "base/status.h"
#include "base/tensor.h"
#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// Computes the results of an opaque call from its operands.
using OpaqueCallHandler = std::function<std::vector<Tensor>(const Instruction& call, std::span<const Tensor> operands)>;

// Runs a verified computation. Every op rounds to its result type; sums and dots accumulate more widely first.
// Arguments of the wrong number or shape are an error. So is an opaque call, unless there is a handler.
absl::StatusOr<std::vector<Tensor>> Evaluate(const Computation& computation, std::span<const Tensor> arguments,
                                             const OpaqueCallHandler& handler = {});

// Runs one instruction on its operands' values. It must be no parameter or get-result, and reach no opaque call.
std::vector<Tensor> EvaluateInstruction(const Instruction& instruction, std::span<const Tensor> operands);

}  // namespace hlofarm::compiler
