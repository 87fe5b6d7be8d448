// What can be proved about the body of a reduction, and other bodies that give the same results.
#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/computation.h"

namespace hlofarm {

// Whether the body is the same expression when its two sides change places, or was made by CommutativeArgExtreme. Any
// other body may be regrouped, but must meet its elements in the order of their indices.
bool IsCommutative(const Computation& body);

// The scalars, one for each input, that leave any total unchanged. Empty where none are known, and for narrow floats.
std::vector<Tensor> IdentityOf(const Computation& body);

// Gives any body an identity. Each side gets a last element, a pred, and is skipped where that is false.
Body WithPresenceFlag(const Computation& body);

// kMaximum for the body of argmax as JAX writes it, and kMinimum for that of argmin. Of two NaNs they keep the left
// one, so they are not commutative.
std::optional<Opcode> ArgExtremeOf(const Computation& body);

// A body that gives what JAX's gives where the left index is the lower, and does not depend on which side is left.
Body CommutativeArgExtreme(Opcode extreme, Type value_type, Type index_type);

}  // namespace hlofarm
