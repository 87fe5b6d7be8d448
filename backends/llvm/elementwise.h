// Emits element-wise ops, for every target and any number of lanes.
#pragma once

#include <string_view>

#include "backends/llvm/code_builder.h"

namespace hlofarm::backends {

// Emits an element-wise op or a bitcast that belongs to `computation`.
Element EmitElementwise(CodeBuilder& code, const Computation& computation, const Instruction& op, Elements operands);

// Emits the scalar body of a reduction or a scatter.
Elements EmitScalarBody(CodeBuilder& code, const Computation& body, const Elements& arguments);

// The rest is floating-point math that takes more than one instruction. `type` is the op's element type.

// Emits the function that C's <math.h> calls `name`. It is inline vector code that is accurate to a few units in the
// last place, except that a GPU calls libdevice for f64 and for the rarer functions.
Lanes EmitMath(CodeBuilder& code, std::string_view name, Type type, const LanesList& operands);

Lanes Logistic(CodeBuilder& code, Type type, Lanes x);
Lanes Divide(CodeBuilder& code, Type type, Lanes numerator, Lanes denominator);

}  // namespace hlofarm::backends
