#include "backends/gemv/small_integers.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace hlofarm::backends {
namespace {

using compiler::Range;
using enum Opcode;

constexpr int kMaxBits = 32;
constexpr int kMaxSmallBits = 8;
constexpr int64_t kMaxSmall = 1 << kMaxSmallBits;

// Returns the integers that can be followed in this type.
std::optional<Range> RangeOf(Type type) {
  if (type == Type::kBF16 || type == Type::kF16 || type == Type::kF32) return Range{-kMaxSmall, kMaxSmall};
  if (!IsInteger(type) || BitWidth(type) > kMaxBits) return std::nullopt;
  return BitField{.bits = BitWidth(type), .is_signed = IsSigned(type)}.range();
}

// Returns the number if the type holds it, and otherwise what is known of anything of that type.
std::optional<KnownInteger> InType(const std::optional<KnownInteger>& known, Type type) {
  const std::optional<Range> all = RangeOf(type);
  if (!all) return std::nullopt;
  if (known && known->range.low >= all->low && known->range.high <= all->high) return known;
  return IsInteger(type) ? std::optional(KnownInteger{*all}) : std::nullopt;
}

KnownInteger OfField(BitField field) { return {field.range(), std::move(field)}; }

// Returns the field, if the number is that and no more.
const BitField* BareField(const KnownInteger& x) { return x.field && x.addend() == 0 ? &*x.field : nullptr; }

KnownInteger Converted(const KnownInteger& x, Type type) {
  const BitField* field = BareField(x);
  if (!field || !IsInteger(type) || field->bits < BitWidth(type)) return x;
  return OfField({field->element, field->first, BitWidth(type), IsSigned(type)});
}

std::optional<KnownInteger> Masked(const KnownInteger& x, int64_t mask) {
  if (mask <= 0) return std::nullopt;
  const int bits = std::countr_one<uint64_t>(mask);
  const BitField* field = BareField(x);
  if (!field || mask >> bits != 0 || (bits > field->bits && field->is_signed)) return KnownInteger{{0, mask}};
  return OfField({field->element, field->first, std::min(bits, field->bits), false});
}

std::optional<KnownInteger> Shifted(const Instruction& op, const KnownInteger& x, int64_t places) {
  const BitField* field = BareField(x);
  if (!field || places < 0 || places >= field->bits) return std::nullopt;
  if (places == 0) return x;
  const auto distance = static_cast<int>(places);
  const bool fills_type = field->bits == BitWidth(op.type());
  if (op.opcode == kShiftLeft) {
    if (!fills_type || field->first != 0) return std::nullopt;
    return OfField({field->element, -distance, field->bits, field->is_signed});
  }
  const bool is_arithmetic = op.opcode == kShiftRightArithmetic;
  if (!fills_type && field->is_signed && !is_arithmetic) return std::nullopt;
  return OfField(
      {field->element, field->first + distance, field->bits - distance, fills_type ? is_arithmetic : field->is_signed});
}

std::optional<KnownInteger> Combined(const Instruction& op, const KnownInteger& a, const KnownInteger& b) {
  const std::optional<BitField> field = b.is_constant() ? a.field : std::nullopt;
  switch (op.opcode) {
    case kAdd: return KnownInteger{{a.range.low + b.range.low, a.range.high + b.range.high}, field};
    case kSubtract: return KnownInteger{{a.range.low - b.range.high, a.range.high - b.range.low}, field};
    case kMultiply:
      // A product of floats may be -0.
      if (!a.is_constant() || !b.is_constant() || IsFloat(op.type())) return std::nullopt;
      return KnownConstant(static_cast<double>(a.range.low) * static_cast<double>(b.range.low), op.type());
    case kAnd: return b.is_constant() ? Masked(a, b.range.low) : std::nullopt;
    case kShiftLeft:
    case kShiftRightArithmetic:
    case kShiftRightLogical: return b.is_constant() ? Shifted(op, a, b.range.low) : std::nullopt;
    default: return std::nullopt;
  }
}

}  // namespace

Range BitField::range() const {
  const int64_t count = int64_t{1} << bits;
  return is_signed ? Range{-count / 2, count / 2 - 1} : Range{0, count - 1};
}

bool KnownInteger::is_small() const { return range.low >= -kMaxSmall && range.high <= kMaxSmall; }

bool KnownInteger::is_small_field() const {
  return is_small() && field && field->first >= 0 && field->first % kMaxSmallBits + field->bits <= kMaxSmallBits;
}

std::optional<KnownInteger> KnownConstant(double number, Type type) {
  const bool is_integer = number == std::trunc(number) && (number != 0 || !std::signbit(number) || IsInteger(type));
  if (!is_integer || std::abs(number) > std::ldexp(1, kMaxBits)) return InType(std::nullopt, type);
  return InType(KnownInteger{{static_cast<int64_t>(number), static_cast<int64_t>(number)}}, type);
}

std::optional<KnownInteger> KnownLoad(std::string element, Type type) {
  if (!IsInteger(type) || !RangeOf(type)) return std::nullopt;
  return OfField({std::move(element), 0, BitWidth(type), IsSigned(type)});
}

std::optional<KnownInteger> KnownResult(const Instruction& op, std::span<const std::optional<KnownInteger>> operands) {
  std::optional<KnownInteger> result;
  const bool converts = op.opcode == kConvert || (op.opcode == kBitcastConvert && IsInteger(op.type()));
  if (converts && !operands.empty() && operands[0]) {
    result = Converted(*operands[0], op.type());
  } else if (operands.size() == 2 && operands[0] && operands[1]) {
    const bool swaps = Has(op.opcode, compiler::kCommutative) && operands[0]->is_constant();
    result = Combined(op, *operands[swaps ? 1 : 0], *operands[swaps ? 0 : 1]);
  }
  return InType(result, op.type());
}

}  // namespace hlofarm::backends
