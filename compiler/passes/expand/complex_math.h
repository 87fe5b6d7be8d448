// Complex arithmetic on pairs of f32 or f64 arrays.
#pragma once

#include "compiler/passes/expand/expr.h"

namespace hlofarm::compiler::expand {

// A complex array as its real and imaginary parts.
struct Parts {
  Expr re;
  Expr im;
};

// Applies an element-wise op with a complex result, other than convert, complex, select and clamp. An op with a single
// operand ignores the second.
Parts ComplexArithmetic(Opcode opcode, Parts a, Parts b);
Expr Magnitude(Parts z);
// Compares by real part, and then by imaginary part.
Expr Compare(Direction direction, Parts a, Parts b);
Parts Select(Expr condition, Parts if_true, Parts if_false);

}  // namespace hlofarm::compiler::expand
