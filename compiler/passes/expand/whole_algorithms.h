// Decides which ops with the trait kAlgorithm are left whole, for a back end to take.
#pragma once

#include "compiler/ir/builder.h"
#include "compiler/passes/passes.h"

namespace hlofarm::compiler {

// Whether the algorithm can be written in terms of other ops. One that cannot always stays whole.
inline bool HasExpansion(Opcode opcode) { return opcode != Opcode::kEig && opcode != Opcode::kSchur; }

// Whether an algorithm outside scalar bodies stays whole. Its operands are values of `builder`.
bool StaysWhole(const Builder& builder, const Instruction& op, const PassOptions& options);

}  // namespace hlofarm::compiler
