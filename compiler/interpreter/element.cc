#include "compiler/interpreter/element.h"

#include <cmath>
#include <limits>

namespace hlofarm::compiler::interpreter {
namespace {

constexpr uint64_t kTopBit = uint64_t{1} << 63;

Element SaturatingInteger(Type type, double value) {
  if (std::isnan(value)) return {};
  const int magnitude_bits = BitWidth(type) - (IsSigned(type) ? 1 : 0);
  const uint64_t largest = ~uint64_t{0} >> (64 - magnitude_bits);
  const double limit = std::ldexp(1.0, magnitude_bits);
  if (value >= limit) return IntegerElement(type, largest);
  if (value >= 0) return IntegerElement(type, static_cast<uint64_t>(value));
  if (!IsSigned(type)) return {};
  return IntegerElement(type, value <= -limit ? ~largest : static_cast<int64_t>(value));
}

// Returns a double that rounds to `target` as the integer itself would. The bits that a double has no room for set its
// last bit, so that nothing is rounded twice.
double IntegerAsDouble(bool negative, uint64_t magnitude, Type target) {
  constexpr uint64_t kDropped = (1 << 11) - 1;
  if (RealType(target) != Type::kF64 && magnitude >> 53 != 0 && (magnitude & kDropped) != 0) {
    magnitude = (magnitude & ~kDropped) | (kDropped + 1);
  }
  return negative ? -static_cast<double>(magnitude) : static_cast<double>(magnitude);
}

Element ReducePrecision(Type type, const ReducePrecisionAttr& wanted, Element x) {
  if (std::isnan(FloatValue(type, x))) return x;
  const Type carrier = BitWidth(type) < 16 ? Type::kF32 : type;
  const TypeInfo& format = Info(carrier);
  uint64_t bits = ConvertElement(type, carrier, x).low;
  if (const int dropped = format.mantissa_bits - wanted.mantissa_bits; dropped > 0) {
    bits += (uint64_t{1} << (dropped - 1)) - 1 + ((bits >> dropped) & 1);
    bits = bits >> dropped << dropped;
  }
  double value = DecodeFloat(carrier, bits);
  if (wanted.exponent_bits < Info(type).exponent_bits) {
    const int bias = (1 << (wanted.exponent_bits - 1)) - 1;
    if (std::abs(value) >= std::ldexp(1.0, bias + 1)) value *= std::numeric_limits<double>::infinity();
    if (std::abs(value) < std::ldexp(1.0, 1 - bias)) value *= 0.0;
  }
  return FloatElement(type, value);
}

// Finite floats of one sign are ordered as their bit patterns are.
Element NextAfter(Type type, Element from, Element toward) {
  const double x = FloatValue(type, from);
  const double y = FloatValue(type, toward);
  if (std::isnan(x) || std::isnan(y)) return FloatElement(type, std::numeric_limits<double>::quiet_NaN());
  if (x == y) return toward;
  if (x == 0) return {(y < 0 ? uint64_t{1} << (BitWidth(type) - 1) : 0) | 1};
  const uint64_t next = (x < y) == (x > 0) ? from.low + 1 : from.low - 1;
  const bool lacks_negative_zero = Info(type).specials == Specials::kNanIsNegativeZero;
  return {lacks_negative_zero && next == 0x80 && x < 0 ? 0 : next};
}

bool Holds(Direction direction, std::partial_ordering order) {
  switch (direction) {
    case Direction::kEq: return order == 0;
    case Direction::kNe: return order != 0;
    case Direction::kLt: return order < 0;
    case Direction::kLe: return order <= 0;
    case Direction::kGt: return order > 0;
    case Direction::kGe: return order >= 0;
  }
  HF_FATAL("unknown direction");
}

}  // namespace

int64_t IntegerValue(Type type, Element x) {
  const TypeInfo& info = Info(type);
  const int unused = 64 - info.bits;
  if (info.kind == TypeKind::kSigned) return static_cast<int64_t>(x.low << unused) >> unused;
  return static_cast<int64_t>(x.low << unused >> unused);
}

Complex ComplexValue(Type type, Element x) {
  if (type == Type::kC128) return {std::bit_cast<double>(x.low), std::bit_cast<double>(x.high)};
  if (type == Type::kC64) return {FloatValue(Type::kF32, x), FloatValue(Type::kF32, {x.low >> 32})};
  return FloatValue(type, x);
}

Element ComplexElement(Type type, Complex value) {
  const Element real = FloatElement(RealType(type), value.real());
  if (!IsComplex(type)) return real;
  const Element imag = FloatElement(RealType(type), value.imag());
  return type == Type::kC64 ? Element{real.low | imag.low << 32} : Element{real.low, imag.low};
}

Element ConvertElement(Type from, Type to, Element x) {
  if (from == to) return x;
  if (IsFloat(from) || IsComplex(from)) {
    const Complex value = ComplexValue(from, x);
    if (to == Type::kPred) return {value.real() != 0};
    return IsInteger(to) ? SaturatingInteger(to, value.real()) : ComplexElement(to, value);
  }
  const auto value = static_cast<uint64_t>(IntegerValue(from, x));
  if (to == Type::kPred) return {value != 0};
  if (IsInteger(to)) return IntegerElement(to, value);
  const bool negative = IsSigned(from) && value >= kTopBit;
  return ComplexElement(to, IntegerAsDouble(negative, negative ? -value : value, to));
}

int64_t OrderKey(Type type, Element x) {
  if (IsSigned(type)) return IntegerValue(type, x);
  if (!IsFloat(type)) return static_cast<int64_t>(IntegerValue(type, x) ^ kTopBit);
  const auto bits = BitWidth(type) < 16 ? std::bit_cast<int64_t>(FloatValue(type, x))
                                        : static_cast<int64_t>(x.low << (64 - BitWidth(type)));
  return bits < 0 ? bits ^ std::numeric_limits<int64_t>::max() : bits;
}

Element ElementOp::operator()(Element a, Element b, Element c) const {
  switch (instruction_->opcode) {
    case Opcode::kSelect: return a.low != 0 ? b : c;
    case Opcode::kClamp: return Arithmetic(Opcode::kMinimum, Arithmetic(Opcode::kMaximum, b, a), c);
    case Opcode::kCompare: return {Compare(a, b)};
    case Opcode::kConvert: return ConvertElement(type_, instruction_->type(), a);
    case Opcode::kComplex: return ComplexElement(instruction_->type(), {FloatValue(type_, a), FloatValue(type_, b)});
    case Opcode::kIsFinite: return {std::isfinite(FloatValue(type_, a))};
    case Opcode::kNextAfter: return NextAfter(type_, a, b);
    case Opcode::kReducePrecision: return ReducePrecision(type_, instruction_->attr<ReducePrecisionAttr>(), a);
    default: return Arithmetic(instruction_->opcode, a, b);
  }
}

Element ElementOp::Arithmetic(Opcode opcode, Element a, Element b) const {
  if (kind_ == TypeKind::kFloat) {
    return FloatElement(type_, FloatArithmetic(opcode, FloatValue(type_, a), FloatValue(type_, b)));
  }
  if (kind_ == TypeKind::kComplex) {
    return ComplexElement(instruction_->type(),
                          ComplexArithmetic(opcode, ComplexValue(type_, a), ComplexValue(type_, b)));
  }
  return IntegerElement(type_, IntegerArithmetic(opcode, type_, IntegerValue(type_, a), IntegerValue(type_, b)));
}

bool ElementOp::Compare(Element a, Element b) const {
  const auto& [direction, total_order] = instruction_->attr<CompareAttr>();
  if (kind_ == TypeKind::kComplex) return Holds(direction, Order(ComplexValue(type_, a), ComplexValue(type_, b)));
  if (kind_ == TypeKind::kFloat && !total_order) return Holds(direction, FloatValue(type_, a) <=> FloatValue(type_, b));
  return Holds(direction, OrderKey(type_, a) <=> OrderKey(type_, b));
}

}  // namespace hlofarm::compiler::interpreter
