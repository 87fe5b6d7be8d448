// Translates types and element-wise ops into Triton's language. The support checks use the same tables, so they allow
// exactly what can be emitted. Floats narrower than f32 are held as f32, and rounded where docs/users/numerics.md
// requires.
#pragma once

#include <optional>
#include <string>

#include "backends/ir.h"

namespace hlofarm::backends::triton {

// Triton's names for an element type.
struct TypeSpelling {
  Type type;
  std::string_view pointer;    // The type of a kernel's parameter.
  std::string_view stored;     // The type in memory.
  std::string_view held;       // The type in registers.
  bool has_arithmetic = true;  // If false, elements can only be moved and widened.
  int min_sm = 0;
};

// Returns null for a type that no kernel takes.
const TypeSpelling* SpellingOf(Type type);

// These three functions wrap the name of a tile in an expression.
std::string HeldFromStored(Type type, const std::string& stored);
std::string StoredFromHeld(Type type, const std::string& held);
// `held` must be rounded to `from`, unless `to` is a float. The result is not yet rounded to a narrow float.
std::optional<std::string> Converted(Type from, Type to, const std::string& held);

// Returns a scalar constant of the register type.
std::string Literal(const Tensor& scalar);

// Returns the expression for an element-wise op other than a convert, with $a, $b and $c for its operands, or nothing
// if Triton has none. `type` is that of the last operand.
std::optional<std::string> FormulaOf(const Instruction& op, Type type);
// Whether the op is discontinuous, so that excess precision in an operand could change its result by a whole step.
bool NeedsRoundedOperands(Opcode opcode);

}  // namespace hlofarm::backends::triton
