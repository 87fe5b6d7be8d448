// A matmul kernel widens its right operand as it reads it, also where that takes several ops, as it does for quantized
// weights with scales. The kernel's body then holds the call of those ops, before the call of the contraction.
#pragma once

#include <optional>

#include "backends/ir.h"

namespace hlofarm::backends {

inline constexpr int kBitsInByte = 8;

// Describes a cheap element-wise function of one narrower array, and of much smaller ones.
struct Widening {
  Value source;  // It is a parameter, or a consecutive slice of one.
  int bits;      // What each element takes there.
};

std::optional<Widening> FindWidening(const Computation& computation, Value value);
// Does that for the only result of a call. Any other op gives nothing.
std::optional<Widening> WideningCalledBy(const Instruction& call);

// Returns the bits that memory holds for each of the value's elements.
inline int StoredBits(const Computation& computation, Value value) {
  const std::optional<Widening> widening = FindWidening(computation, value);
  return widening ? widening->bits : kBitsInByte * ByteWidth(computation[value].type());
}

}  // namespace hlofarm::backends
