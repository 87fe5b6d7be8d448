// A matmul kernel widens its right operand as it reads it, also where that takes several ops, as it does for quantized
// weights with scales. The kernel's body then holds the call of those ops, before the call of the contraction.
#pragma once

#include <optional>

#include "backends/ir.h"

namespace hlofarm::backends {

// Describes a cheap element-wise function of one narrower array, and of much smaller ones.
struct Widening {
  Value source;        // It is a parameter, or a consecutive slice of one. Its elements may be pairs of 4-bit ones.
  int operations = 0;  // The ops for each element.
};

std::optional<Widening> FindWidening(const Computation& computation, Value value);
// Does that for the only result of a call. Any other op gives nothing.
std::optional<Widening> WideningCalledBy(const Instruction& call);

// Whether memory holds the value in fewer bits than f32 has, or in fewer than its own type has.
inline bool IsStoredNarrow(const Computation& computation, Value value) {
  return IsNarrowFloat(computation[value].type()) || FindWidening(computation, value);
}

}  // namespace hlofarm::backends
