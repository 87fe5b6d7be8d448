#include "backends/llvm/conversions.h"

#include <cmath>

namespace hlofarm::backends {
namespace {

constexpr int kF32Mantissa = 23;
constexpr int kF32Bias = 127;
constexpr int kBitsDroppedByBF16 = 16;
constexpr uint32_t kF32Magnitude = 0x7fffffff;
constexpr uint32_t kF32Infinity = 0x7f800000;
constexpr uint32_t kF32Nan = 0x7fc00000;

Lanes AsType(CodeBuilder& code, Lanes value, llvm::Type* element) {
  return code.ir.CreateBitCast(value, Like(value, element));
}
Lanes Resized(CodeBuilder& code, Lanes value, int bits) {
  return code.ir.CreateZExtOrTrunc(value, Like(value, code.ir.getIntNTy(bits)));
}

// Adds what makes dropping some low bits round to nearest, with ties to even.
Lanes AddHalf(CodeBuilder& code, Lanes bits, int dropped) {
  auto& ir = code.ir;
  Lanes odd = ir.CreateAnd(ir.CreateLShr(bits, dropped), 1);
  return ir.CreateAdd(ir.CreateAdd(bits, Integer(bits, (1U << (dropped - 1)) - 1)), odd);
}

Lanes RoundOff(CodeBuilder& code, Lanes bits, int dropped) {
  return code.ir.CreateLShr(AddHalf(code, bits, dropped), dropped);
}

// Returns the first bit pattern past the largest finite one. It is infinity, or NaN if the format has no infinity.
uint64_t OverflowPattern(const TypeInfo& format) { return EncodeFloat(format.type, LargestFinite(format.type)) + 1; }

Lanes DecodeF8(CodeBuilder& code, const TypeInfo& format, Lanes stored) {
  auto& ir = code.ir;
  Lanes bits = Resized(code, stored, 32);
  const auto number = [&](uint64_t value) { return Integer(bits, value); };
  if (format.specials == Specials::kExponentOnly) {
    Lanes power =
        ir.CreateSelect(ir.CreateIsNull(bits), number(1 << (kF32Mantissa - 1)), ir.CreateShl(bits, kF32Mantissa));
    return AsType(code, ir.CreateSelect(ir.CreateICmpEQ(bits, number(0xff)), number(kF32Nan), power), ir.getFloatTy());
  }
  Lanes magnitude = ir.CreateAnd(bits, 0x7f);
  Lanes normal = ir.CreateAdd(ir.CreateShl(magnitude, kF32Mantissa - format.mantissa_bits),
                              number(static_cast<uint64_t>(kF32Bias - format.bias) << kF32Mantissa));
  Lanes steps = ir.CreateSIToFP(magnitude, Like(bits, ir.getFloatTy()));
  Lanes small = ir.CreateFMul(steps, Real(steps, std::ldexp(1.0, 1 - format.bias - format.mantissa_bits)));
  Lanes wide = ir.CreateSelect(ir.CreateICmpULT(magnitude, number(1U << format.mantissa_bits)),
                               AsType(code, small, ir.getInt32Ty()), normal);
  const uint64_t overflow = OverflowPattern(format);
  Lanes is_nan = format.specials == Specials::kNanIsNegativeZero ? ir.CreateICmpEQ(bits, number(overflow))
                                                                 : ir.CreateICmpUGE(magnitude, number(overflow));
  wide = ir.CreateSelect(is_nan, number(kF32Nan), wide);
  if (format.specials == Specials::kIeee) {
    wide = ir.CreateSelect(ir.CreateICmpEQ(magnitude, number(overflow)), number(kF32Infinity), wide);
  }
  return AsType(code, ir.CreateOr(wide, ir.CreateShl(ir.CreateLShr(bits, 7), 31)), ir.getFloatTy());
}

Lanes EncodeF8(CodeBuilder& code, const TypeInfo& format, Lanes value) {
  auto& ir = code.ir;
  Lanes bits = AsType(code, value, ir.getInt32Ty());
  const auto number = [&](uint64_t constant) { return Integer(bits, constant); };
  if (format.specials == Specials::kExponentOnly) {
    // Halves round up, and 2^-127 is a denormal of f32.
    Lanes power = ir.CreateLShr(ir.CreateAdd(bits, number(1 << (kF32Mantissa - 1))), kF32Mantissa);
    power = ir.CreateSelect(ir.CreateICmpULT(bits, number(3 << (kF32Mantissa - 2))), number(0), power);
    Lanes is_valid = ir.CreateICmpULT(ir.CreateSub(bits, number(1)), number(kF32Infinity - 1));
    return Resized(code, ir.CreateSelect(is_valid, power, number(0xff)), 8);
  }
  Lanes magnitude = ir.CreateAnd(bits, kF32Magnitude);
  Lanes normal = ir.CreateSub(RoundOff(code, magnitude, kF32Mantissa - format.mantissa_bits),
                              number(static_cast<uint64_t>(kF32Bias - format.bias) << format.mantissa_bits));
  // Adding a number whose last place is the format's smallest step rounds to that step.
  Lanes shifter = Real(value, std::ldexp(1.0, kF32Mantissa + 1 - format.bias - format.mantissa_bits));
  Lanes small = ir.CreateAnd(
      AsType(code, ir.CreateFAdd(AsType(code, magnitude, ir.getFloatTy()), shifter), ir.getInt32Ty()), 0xff);
  Lanes is_small =
      ir.CreateICmpULT(magnitude, number(static_cast<uint64_t>(kF32Bias + 1 - format.bias) << kF32Mantissa));
  Lanes pattern = ir.CreateBinaryIntrinsic(llvm::Intrinsic::umin, ir.CreateSelect(is_small, small, normal),
                                           number(OverflowPattern(format)));
  pattern = ir.CreateSelect(ir.CreateICmpUGT(magnitude, number(kF32Infinity)), number(EncodeFloat(format.type, NAN)),
                            pattern);
  Lanes with_sign = ir.CreateOr(pattern, ir.CreateShl(ir.CreateLShr(bits, 31), 7));
  if (format.specials == Specials::kNanIsNegativeZero)
    with_sign = ir.CreateSelect(ir.CreateIsNull(pattern), pattern, with_sign);
  return Resized(code, with_sign, 8);
}

// Returns the bits of an f32 whose upper half is the nearest bf16. The CPU's own instruction would flush denormals.
Lanes RoundToBF16(CodeBuilder& code, Lanes value) {
  auto& ir = code.ir;
  Lanes bits = AsType(code, value, ir.getInt32Ty());
  Lanes quiet_nan = ir.CreateOr(bits, kF32Nan);
  return ir.CreateSelect(ir.CreateFCmpUNO(value, value), quiet_nan, AddHalf(code, bits, kBitsDroppedByBF16));
}

Lanes EncodeNarrow(CodeBuilder& code, Type type, Lanes value) {
  auto& ir = code.ir;
  if (BitWidth(type) == 8) return EncodeF8(code, Info(type), value);
  if (type == Type::kF16 || code.sm() >= 80) {
    llvm::Type* narrow = type == Type::kF16 ? ir.getHalfTy() : ir.getBFloatTy();
    return AsType(code, ir.CreateFPTrunc(value, Like(value, narrow)), ir.getInt16Ty());
  }
  return Resized(code, ir.CreateLShr(RoundToBF16(code, value), kBitsDroppedByBF16), 16);
}

// Narrows f64 to f32 by rounding to odd, so that a second rounding gives the same result as rounding the original once.
Lanes NarrowToOdd(CodeBuilder& code, Lanes wide) {
  auto& ir = code.ir;
  Lanes nearest = ir.CreateFPTrunc(wide, Like(wide, ir.getFloatTy()));
  Lanes back = ir.CreateFPExt(nearest, wide->getType());
  Lanes bits = AsType(code, nearest, ir.getInt32Ty());
  Lanes overshot = ir.CreateFCmpOGT(ir.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, back),
                                    ir.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, wide));
  bits = ir.CreateSub(bits, Resized(code, overshot, 32));
  return AsType(code, ir.CreateOr(bits, Resized(code, ir.CreateFCmpONE(back, wide), 32)), ir.getFloatTy());
}

// Rounds a 64-bit integer to odd, so that f64 holds it exactly.
Lanes FitInDouble(CodeBuilder& code, Lanes integer, bool is_signed) {
  auto& ir = code.ir;
  constexpr uint64_t kDropped = 0x7ff;
  Lanes size = is_signed ? ir.CreateBinaryIntrinsic(llvm::Intrinsic::abs, integer, ir.getFalse()) : integer;
  Lanes sticky = ir.CreateAdd(ir.CreateAnd(integer, kDropped), Integer(integer, kDropped));
  return ir.CreateSelect(ir.CreateIsNull(ir.CreateLShr(size, 53)), integer,
                         ir.CreateAnd(ir.CreateOr(integer, sticky), ~kDropped));
}

Lanes SaturateToInteger(CodeBuilder& code, Lanes value, Type to) {
  auto& ir = code.ir;
  const int bits = BitWidth(to) - (IsSigned(to) ? 1 : 0);
  const uint64_t largest = ~uint64_t{0} >> (64 - bits);
  Lanes too_large = ir.CreateFCmpOGE(value, Real(value, std::ldexp(1.0, bits)));
  Lanes lowest = Real(value, IsSigned(to) ? -std::ldexp(1.0, bits) : 0.0);
  Lanes safe = ir.CreateSelect(ir.CreateFCmpOLT(value, lowest), lowest, value);
  safe = ir.CreateSelect(ir.CreateOr(too_large, ir.CreateFCmpUNO(value, value)), Real(value, 0), safe);
  llvm::Type* wide = Like(value, ir.getIntNTy(std::max(BitWidth(to), 32)));
  Lanes integer = IsSigned(to) || BitWidth(to) < 32 ? ir.CreateFPToSI(safe, wide) : ir.CreateFPToUI(safe, wide);
  return Resized(code, ir.CreateSelect(too_large, Integer(integer, largest), integer), BitWidth(to));
}

}  // namespace

llvm::Type* StoredType(llvm::IRBuilder<>& ir, Type type) {
  return IsFloat(type) && !IsNarrowFloat(type) ? RegisterType(ir, type) : ir.getIntNTy(8 * ByteWidth(type));
}

llvm::Type* RegisterType(llvm::IRBuilder<>& ir, Type type) {
  if (IsFloat(type)) return type == Type::kF64 ? ir.getDoubleTy() : ir.getFloatTy();
  return ir.getIntNTy(type == Type::kPred ? 1 : BitWidth(type));
}

Element FromStored(CodeBuilder& code, Type type, Lanes stored) {
  auto& ir = code.ir;
  if (type == Type::kPred) return {ir.CreateIsNotNull(stored)};
  if (!IsNarrowFloat(type)) return {IsFloat(type) ? stored : Resized(code, stored, BitWidth(type))};
  if (type == Type::kBF16) return {AsType(code, ir.CreateShl(Resized(code, stored, 32), 16), ir.getFloatTy()), stored};
  if (type == Type::kF16)
    return {ir.CreateFPExt(AsType(code, stored, ir.getHalfTy()), Like(stored, ir.getFloatTy())), stored};
  return {DecodeF8(code, Info(type), stored), stored};
}

Lanes ToStored(CodeBuilder& code, Type type, Element element) {
  if (IsNarrowFloat(type)) return element.bits ? element.bits : EncodeNarrow(code, type, element.value);
  return IsFloat(type) ? element.value : Resized(code, element.value, 8 * ByteWidth(type));
}

Element Rounded(CodeBuilder& code, Type type, Element element) {
  if (!IsNarrowFloat(type) || element.bits) return element;
  Lanes stored = ToStored(code, type, element);
  if (type != Type::kBF16 || code.on_gpu()) return FromStored(code, type, stored);
  // Going through 16 bits would cost a CPU several shuffles.
  Lanes upper = code.ir.CreateAnd(RoundToBF16(code, element.value), ~uint32_t{0} << kBitsDroppedByBF16);
  return {AsType(code, upper, code.ir.getFloatTy()), stored};
}

Lanes ToBits(CodeBuilder& code, Type type, Element element) {
  if (type == Type::kPred) return ToStored(code, type, element);
  return IsFloat(type) ? AsType(code, ToStored(code, type, element), code.ir.getIntNTy(BitWidth(type))) : element.value;
}

Element FromBits(CodeBuilder& code, Type type, Lanes bits) {
  return IsInteger(type) ? Element{bits} : FromStored(code, type, AsType(code, bits, StoredType(code.ir, type)));
}

Element ConstantElement(CodeBuilder& code, const Tensor& scalar) {
  const Type type = scalar.type();
  return FromBits(code, type, code.ir.getIntN(type == Type::kPred ? 8 : BitWidth(type), scalar.GetBits(0)));
}

Element Convert(CodeBuilder& code, Element element, Type from, Type to) {
  auto& ir = code.ir;
  if (from == to) return element;
  Lanes value = IsFloat(to) ? element.value : Rounded(code, from, element).value;
  if (to == Type::kPred) return {IsFloat(from) ? ir.CreateFCmpUNE(value, Real(value, 0)) : ir.CreateIsNotNull(value)};
  llvm::Type* held = Like(value, RegisterType(ir, to));
  if (!IsFloat(to))
    return {IsFloat(from) ? SaturateToInteger(code, value, to) : ir.CreateIntCast(value, held, IsSigned(from))};

  if (!IsFloat(from)) {
    const bool rounds_twice = IsNarrowFloat(to) && BitWidth(from) > 16;
    if (rounds_twice && BitWidth(from) == 64) value = FitInDouble(code, value, IsSigned(from));
    llvm::Type* real = rounds_twice ? Like(value, ir.getDoubleTy()) : held;
    value = ir.CreateIntCast(value, Like(value, ir.getIntNTy(std::max(BitWidth(from), 32))), IsSigned(from));
    value = IsSigned(from) || BitWidth(from) < 32 ? ir.CreateSIToFP(value, real) : ir.CreateUIToFP(value, real);
  }
  if (!IsNarrowFloat(to)) return {ir.CreateFPCast(value, held)};
  if (HoldsEveryValueOf(to, from) && !code.on_gpu()) return {value, EncodeNarrow(code, to, value)};
  return Rounded(code, to, {value->getType() == held ? value : NarrowToOdd(code, value)});
}

Element SelectElement(CodeBuilder& code, Lanes condition, Element if_true, Element if_false) {
  if (!condition) return if_true;
  return {code.Select(condition, if_true.value, if_false.value),
          if_true.bits && if_false.bits ? code.Select(condition, if_true.bits, if_false.bits) : nullptr};
}

}  // namespace hlofarm::backends
