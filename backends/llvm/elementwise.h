// Emits element-wise ops, for every target and any number of lanes.
#pragma once

#include "backends/ir.h"
#include "backends/llvm/code_builder.h"

namespace hlofarm::backends {

// Emits an element-wise op or a bitcast that belongs to `computation`.
Element EmitElementwise(CodeBuilder& code, const Computation& computation, const Instruction& op, Elements operands);

// Emits the scalar body of a reduction or a scatter.
Elements EmitScalarBody(CodeBuilder& code, const Computation& body, const Elements& arguments);

}  // namespace hlofarm::backends
