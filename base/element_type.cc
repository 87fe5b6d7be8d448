#include "base/element_type.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/status.h"

namespace hlofarm {
namespace {

using enum TypeKind;
using enum Specials;

constexpr TypeInfo kTypes[] = {
    {Type::kPred, "pred", "i1", kPred, 1},
    {Type::kS4, "s4", "i4", kSigned, 4},
    {Type::kS8, "s8", "i8", kSigned, 8},
    {Type::kS16, "s16", "i16", kSigned, 16},
    {Type::kS32, "s32", "i32", kSigned, 32},
    {Type::kS64, "s64", "i64", kSigned, 64},
    {Type::kU4, "u4", "ui4", kUnsigned, 4},
    {Type::kU8, "u8", "ui8", kUnsigned, 8},
    {Type::kU16, "u16", "ui16", kUnsigned, 16},
    {Type::kU32, "u32", "ui32", kUnsigned, 32},
    {Type::kU64, "u64", "ui64", kUnsigned, 64},
    {Type::kF16, "f16", "f16", kFloat, 16, 5, 10, 15},
    {Type::kBF16, "bf16", "bf16", kFloat, 16, 8, 7, 127},
    {Type::kF32, "f32", "f32", kFloat, 32, 8, 23, 127},
    {Type::kF64, "f64", "f64", kFloat, 64, 11, 52, 1023},
    {Type::kC64, "c64", "complex<f32>", kComplex, 64},
    {Type::kC128, "c128", "complex<f64>", kComplex, 128},
    {Type::kF8E5M2, "f8e5m2", "f8E5M2", kFloat, 8, 5, 2, 15},
    {Type::kF8E4M3, "f8e4m3", "f8E4M3", kFloat, 8, 4, 3, 7},
    {Type::kF8E4M3FN, "f8e4m3fn", "f8E4M3FN", kFloat, 8, 4, 3, 7, kNanIsAllOnes},
    {Type::kF8E4M3FNUZ, "f8e4m3fnuz", "f8E4M3FNUZ", kFloat, 8, 4, 3, 8, kNanIsNegativeZero},
    {Type::kF8E4M3B11FNUZ, "f8e4m3b11fnuz", "f8E4M3B11FNUZ", kFloat, 8, 4, 3, 11, kNanIsNegativeZero},
    {Type::kF8E5M2FNUZ, "f8e5m2fnuz", "f8E5M2FNUZ", kFloat, 8, 5, 2, 16, kNanIsNegativeZero},
    {Type::kF8E3M4, "f8e3m4", "f8E3M4", kFloat, 8, 3, 4, 3},
    {Type::kF8E8M0FNU, "f8e8m0fnu", "f8E8M0FNU", kFloat, 8, 8, 0, 127, kExponentOnly},
};

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

uint64_t Ones(int count) { return (uint64_t{1} << count) - 1; }

uint64_t LargestFiniteBits(const TypeInfo& format) {
  const uint64_t all = Ones(format.exponent_bits + format.mantissa_bits);
  if (format.specials == kIeee) return all - (uint64_t{1} << format.mantissa_bits);
  return format.specials == kNanIsNegativeZero ? all : all - 1;
}

uint64_t EncodeExponentOnly(double value) {
  if (!(value > 0) || std::isinf(value)) return 0xff;
  const int exponent = std::ilogb(value);
  return std::clamp(exponent + 127 + (std::scalbn(value, -exponent) >= 1.5 ? 1 : 0), 0, 0xff);
}

}  // namespace

std::span<const TypeInfo> AllTypes() { return kTypes; }

const TypeInfo& Info(Type type) { return kTypes[static_cast<int>(type)]; }

std::optional<Type> TypeNamed(std::string_view hlo_name) {
  const TypeInfo* info = std::ranges::find(kTypes, hlo_name, &TypeInfo::name);
  return info == std::end(kTypes) ? std::nullopt : std::optional(info->type);
}

Type IntegerType(int bits, bool is_signed) {
  for (const TypeInfo& info : kTypes) {
    if (info.bits == bits && info.kind == (is_signed ? kSigned : kUnsigned)) return info.type;
  }
  HF_FATAL("no integer type of ", bits, " bits");
}

bool HoldsEveryValueOf(Type wide, Type narrow) {
  if (wide == narrow) return true;
  if (IsComplex(wide)) return HoldsEveryValueOf(RealType(wide), RealType(narrow));
  const TypeInfo& outer = Info(wide);
  const TypeInfo& inner = Info(narrow);
  if (IsInteger(wide)) {
    return (IsInteger(narrow) || narrow == Type::kPred) && outer.bits > inner.bits &&
           (IsSigned(wide) || !IsSigned(narrow));
  }
  if (!IsFloat(wide) || IsComplex(narrow) || outer.bits < 16) return false;
  if (!IsFloat(narrow)) return inner.bits <= outer.mantissa_bits + 1;
  return outer.bits > inner.bits && outer.exponent_bits >= inner.exponent_bits;
}

double DecodeFloat(Type type, uint64_t bits) {
  if (type == Type::kF64) return std::bit_cast<double>(bits);
  if (type == Type::kF32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (type == Type::kBF16) return std::bit_cast<float>(static_cast<uint32_t>(bits << 16));
  const TypeInfo& format = Info(type);
  if (format.specials == kExponentOnly) return bits == 0xff ? kNan : std::scalbn(1.0, static_cast<int>(bits) - 127);
  const uint64_t magnitude = bits & Ones(format.bits - 1);
  const double sign = magnitude == bits ? 1 : -1;
  if (format.specials == kNanIsNegativeZero && sign < 0 && magnitude == 0) return kNan;
  const uint64_t mantissa = magnitude & Ones(format.mantissa_bits);
  if (magnitude > LargestFiniteBits(format)) {
    return std::copysign(mantissa == 0 ? std::numeric_limits<double>::infinity() : kNan, sign);
  }
  const int exponent = static_cast<int>(magnitude >> format.mantissa_bits);
  const uint64_t significand = exponent == 0 ? mantissa : mantissa | (uint64_t{1} << format.mantissa_bits);
  return sign *
         std::scalbn(static_cast<double>(significand), std::max(exponent, 1) - format.bias - format.mantissa_bits);
}

uint64_t EncodeFloat(Type type, double value) {
  if (type == Type::kF64) return std::bit_cast<uint64_t>(value);
  if (type == Type::kF32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  const TypeInfo& format = Info(type);
  if (format.specials == kExponentOnly) return EncodeExponentOnly(value);
  const uint64_t sign_bit = uint64_t{1} << (format.bits - 1);
  const uint64_t sign = std::signbit(value) ? sign_bit : 0;
  // One past the largest finite pattern is infinity or NaN, whichever the format has there.
  const uint64_t overflow = LargestFiniteBits(format) + 1;
  if (std::isnan(value) && format.specials == kIeee)
    return sign | overflow | (uint64_t{1} << (format.mantissa_bits - 1));
  if (!std::isfinite(value)) return sign | overflow;
  const int exponent = std::max(value == 0 ? 0 : std::ilogb(value) + format.bias, 1);
  const auto significand = static_cast<uint64_t>(
      std::nearbyint(std::scalbn(std::abs(value), format.mantissa_bits + format.bias - exponent)));
  const uint64_t magnitude =
      std::min((static_cast<uint64_t>(exponent - 1) << format.mantissa_bits) + significand, overflow);
  return magnitude == 0 && format.specials == kNanIsNegativeZero ? 0 : sign | magnitude;
}

double LargestFinite(Type type) { return DecodeFloat(type, LargestFiniteBits(Info(type))); }

}  // namespace hlofarm
