#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace hlofarm {

// The element type of an array. Artifacts store these numbers, so add new types only at the end.
enum class Type : uint8_t {
  kPred,
  kS4,
  kS8,
  kS16,
  kS32,
  kS64,
  kU4,
  kU8,
  kU16,
  kU32,
  kU64,
  kF16,
  kBF16,
  kF32,
  kF64,
  kC64,
  kC128,
  kF8E5M2,
  kF8E4M3,
  kF8E4M3FN,
  kF8E4M3FNUZ,
  kF8E4M3B11FNUZ,
  kF8E5M2FNUZ,
  kF8E3M4,
  kF8E8M0FNU,
};

enum class TypeKind : uint8_t { kPred, kSigned, kUnsigned, kFloat, kComplex };

// How a float format encodes infinities and NaNs.
enum class Specials : uint8_t {
  kIeee,               // The top exponent holds the infinities and NaNs.
  kNanIsAllOnes,       // There is no infinity. A NaN has all ones in its exponent and mantissa.
  kNanIsNegativeZero,  // There is no infinity, and the pattern of -0 means NaN.
  kExponentOnly,       // There is no sign, zero or infinity. All ones means NaN.
};

// In memory, pred is a byte holding 0 or 1. A 4-bit integer takes the low half of a byte, as in NumPy's
// ml_dtypes: the high half is written as zero and ignored when read.
struct TypeInfo {
  Type type;
  std::string_view name;  // The type's spelling in HLO.
  std::string_view mlir_name;
  TypeKind kind;
  int bits;
  int exponent_bits = 0;
  int mantissa_bits = 0;
  int bias = 0;
  Specials specials = Specials::kIeee;
};

std::span<const TypeInfo> AllTypes();
const TypeInfo& Info(Type type);
std::optional<Type> TypeNamed(std::string_view hlo_name);

inline std::string_view Name(Type type) { return Info(type).name; }
inline int BitWidth(Type type) { return Info(type).bits; }
inline int ByteWidth(Type type) { return (BitWidth(type) + 7) / 8; }
inline bool IsFloat(Type type) { return Info(type).kind == TypeKind::kFloat; }
inline bool IsComplex(Type type) { return Info(type).kind == TypeKind::kComplex; }
inline bool IsSigned(Type type) { return Info(type).kind == TypeKind::kSigned; }
inline bool IsUnsigned(Type type) { return Info(type).kind == TypeKind::kUnsigned; }
inline bool IsInteger(Type type) { return IsSigned(type) || IsUnsigned(type); }
// A narrow float has fewer than 32 bits, and its arithmetic is done in f32.
inline bool IsNarrowFloat(Type type) { return IsFloat(type) && BitWidth(type) < 32; }

// Returns the type of a complex number's parts. Any other type is returned unchanged.
inline Type RealType(Type type) { return !IsComplex(type) ? type : type == Type::kC64 ? Type::kF32 : Type::kF64; }
Type IntegerType(int bits, bool is_signed);
bool HoldsEveryValueOf(Type wide, Type narrow);

// These convert between a float's bit pattern and its value. Encoding rounds to nearest, with ties to even. A value
// that is too large gives infinity, or NaN if the type has no infinity.
double DecodeFloat(Type type, uint64_t bits);
uint64_t EncodeFloat(Type type, double value);
double LargestFinite(Type type);

}  // namespace hlofarm
