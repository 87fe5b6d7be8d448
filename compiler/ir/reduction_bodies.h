// Facts that can be proved about the body of a reduction, and other bodies that give the same results.
#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// Whether the body is the same expression when its two sides are swapped, or was made by CommutativeArgExtreme. Any
// other body may be regrouped, but must meet its elements in the order of their indices.
bool IsCommutative(const Computation& body);

// Returns the scalars, one for each input, that leave any total unchanged. Returns none if they are unknown, and for
// narrow floats.
std::vector<Tensor> IdentityOf(const Computation& body);

// Gives any body an identity. Each side gets an extra element of type pred, and is skipped where that is false.
Body WithPresenceFlag(const Computation& body);

// Returns kMaximum for the body of argmax as JAX writes it, and kMinimum for that of argmin. Of two NaNs these bodies
// keep the left one, so they are not commutative.
std::optional<Opcode> ArgExtremeOf(const Computation& body);

// Returns a commutative body that agrees with JAX's whenever the left index is the lower one.
Body CommutativeArgExtreme(Opcode extreme, Type value_type, Type index_type);

}  // namespace hlofarm::compiler
