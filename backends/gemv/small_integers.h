// Follows quantized weights through the masks, shifts and offsets that unpack them. A weight that is known to be a few
// bits of a loaded word can be widened in one or two instructions, however the program spells its unpacking.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "backends/ir.h"

namespace hlofarm::backends {

// Some consecutive bits of an element in memory, as a number.
struct BitField {
  std::string element;
  int first = 0;  // After a shift to the left it is negative, and the bits below 0 are zeros.
  int bits = 0;
  bool is_signed = false;

  compiler::Range range() const;
};

// What is known of one element that holds an integer, even if its type is a float.
struct KnownInteger {
  compiler::Range range;
  std::optional<BitField> field;  // If it is set, the element is this field plus a constant.

  bool is_constant() const { return range.low == range.high; }
  int64_t addend() const { return range.low - field->range().low; }
  // Whether bf16 holds every number in the range.
  bool is_small() const;
  bool is_small_field() const;
};

// Each of these returns nothing where it knows nothing.
std::optional<KnownInteger> KnownConstant(double number, Type type);
std::optional<KnownInteger> KnownLoad(std::string element, Type type);
std::optional<KnownInteger> KnownResult(const Instruction& op, std::span<const std::optional<KnownInteger>> operands);

}  // namespace hlofarm::backends
