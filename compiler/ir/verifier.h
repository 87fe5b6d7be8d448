#pragma once

#include <span>

#include "base/status.h"
#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// Checks the operands, attributes and result shapes of every instruction, in bodies too. An error names the place and
// the cause. A computation that passes is safe to interpret and to compile. This is the form before fusion.
absl::Status Verify(const Computation& computation);
// Checks the form that Fuse gives, which fusion/fusion.h describes, and the body of each call as Verify does.
absl::Status VerifyFused(const Computation& program);
// Checks the form of Partition::program, whose calls and constants are indices into these two lists.
absl::Status VerifyPartitioned(const Computation& program, std::span<const Computation* const> computations,
                               std::span<const Tensor> constants);

// Checks one instruction against its operands and the signatures of its bodies. The error has no place.
absl::Status VerifyInstruction(const Instruction& instruction, std::span<const Instruction* const> operands);

// Checks that no body calls itself, and that nesting and the size after inlining are within limits.h.
absl::Status VerifyCallGraph(const Computation& computation);

}  // namespace hlofarm::compiler
