// Facts about reductions and their bodies, which passes, fusion and code generation must agree on.
#pragma once

#include <optional>
#include <vector>

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// Shorter rows are not worth spreading over vector lanes or threads.
inline constexpr int64_t kMinRowLength = 16;

// Returns the number of elements that go into each result.
int64_t ReducedLength(const Instruction& reduce, const Shape& input);

// Whether the elements of each result are contiguous, and at least kMinRowLength in number. Such a reduction is spread
// over lanes or threads. Any other is a plain loop for each result.
bool IsRowReduction(const Instruction& reduce, const Shape& input);

// Returns the identity element of the commutative op `combiner`, for a real type.
Tensor IdentityOf(Opcode combiner, Type type);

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
