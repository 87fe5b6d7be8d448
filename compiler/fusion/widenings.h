// A CPU's matmul kernel widens its right operand as it reads it, also where that takes several ops, as it does for
// quantized weights with scales. This finds such operands.
#pragma once

#include <optional>

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

inline constexpr int kBitsInByte = 8;

// A slice or a dynamic-slice whose elements are consecutive in a parameter.
struct ConsecutiveSlice {
  Value slice;
  int64_t parameter;  // The parameter's number.
};

// Looks through reshapes before and after the slice.
std::optional<ConsecutiveSlice> FindConsecutiveSlice(const Computation& computation, Value value);

// Describes a cheap element-wise function of one narrower array, and of much smaller ones.
struct Widening {
  Value source;    // It is a parameter, or a consecutive slice of one.
  int bits;        // What each element takes there.
  Values members;  // The ops between the source and the value, which is one of them.
};

std::optional<Widening> FindWidening(const Computation& computation, Value value);
// Does that for the only result of a call. Any other op gives nothing.
std::optional<Widening> WideningCalledBy(const Instruction& call);

// Returns the bits that memory holds for each of the value's elements.
inline int StoredBits(const Computation& computation, Value value) {
  const std::optional<Widening> widening = FindWidening(computation, value);
  return widening ? widening->bits : kBitsInByte * ByteWidth(computation[value].type());
}

// Gives each dot its own copy of a large widening that it shares with others, so that none is stored. Only for a CPU.
//   before:  c = f32 convert(bf16 w)   y = dot(x, c)   dx = dot(dy, transpose(c))
//   after:   y = dot(x, convert(w))   dx = dot(dy, transpose(convert(w)))
Computation RepeatWidenings(const Computation& computation);

}  // namespace hlofarm::compiler
