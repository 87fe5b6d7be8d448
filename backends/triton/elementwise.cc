#include "backends/triton/elementwise.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "compiler/passes/excess_precision.h"

namespace hlofarm::backends::triton {
namespace {

using enum Opcode;
using enum Type;

constexpr TypeSpelling kTypes[] = {
    {kPred, "*i8", "tl.int8", "tl.int1"},
    {kS4, "*i8", "tl.int8", "tl.int8", false},
    {kS8, "*i8", "tl.int8", "tl.int8"},
    {kS16, "*i16", "tl.int16", "tl.int16"},
    {kS32, "*i32", "tl.int32", "tl.int32"},
    {kS64, "*i64", "tl.int64", "tl.int64"},
    {kU4, "*u8", "tl.uint8", "tl.uint8", false},
    {kU8, "*u8", "tl.uint8", "tl.uint8"},
    {kU16, "*u16", "tl.uint16", "tl.uint16"},
    {kU32, "*u32", "tl.uint32", "tl.uint32"},
    {kU64, "*u64", "tl.uint64", "tl.uint64"},
    {kF16, "*fp16", "tl.float16", "tl.float32"},
    {kBF16, "*bf16", "tl.bfloat16", "tl.float32"},
    {kF32, "*fp32", "tl.float32", "tl.float32"},
    {kF64, "*fp64", "tl.float64", "tl.float64"},
    // Triton's narrowing to f8 saturates, where ours overflows.
    {kF8E5M2, "*u8", "tl.uint8", "tl.float32", false},
    {kF8E4M3FN, "*u8", "tl.uint8", "tl.float32", false, 89},
};

// These bits extend KindSet.
constexpr int kOnF16 = 1 << 5;
constexpr int kOnBF16 = 1 << 6;
constexpr int kOnHalves = kOnF16 | kOnBF16;
constexpr int kOnReal = compiler::kOnFloat | compiler::kOnInteger;

struct Formula {
  Opcode opcode;
  int kinds;
  std::string_view text;  // $S and $U are the integer types of the operand's width, which is $W.
};

// The first row that fits is taken.
constexpr Formula kFormulas[] = {
    {kAbs, compiler::kOnFloat | compiler::kOnSigned, "tl.abs($a)"},
    {kAbs, compiler::kOnUnsigned, "$a"},
    {kCeil, compiler::kOnFloat, "tl.ceil($a)"},
    {kExp, kOnHalves, "tl.exp($a)"},
    {kFloor, compiler::kOnFloat, "tl.floor($a)"},
    {kIsFinite, compiler::kOnFloat, "tl.abs($a) < float('inf')"},
    {kLogistic, kOnHalves, "1.0 / (1.0 + tl.exp(-$a))"},
    {kLogistic, compiler::kOnFloat,
     "libdevice.div_rn(libdevice.exp(tl.where($a > 0, 0.0, $a)), 1.0 + libdevice.exp(-tl.abs($a)))"},
    {kNegate, compiler::kOnFloat, "$a * -1.0"},  // Triton's minus subtracts from zero, which loses a zero's sign.
    {kNegate, compiler::kOnInteger, "0 - $a"},
    {kNot, compiler::kOnPred | compiler::kOnInteger, "~$a"},
    {kSign, compiler::kOnFloat | compiler::kOnSigned, "tl.where($a > 0, 1, tl.where($a < 0, -1, $a))"},
    {kSign, compiler::kOnUnsigned, "($a != 0).to($T)"},
    {kTanh, kOnBF16, "tl.inline_asm_elementwise('tanh.approx.f32 $0, $1;', '=f,f', [$a], tl.float32, True, 1)"},
    {kAdd, kOnReal, "$a + $b"},
    {kAdd, compiler::kOnPred, "$a | $b"},
    {kAnd, compiler::kOnPred | compiler::kOnInteger, "$a & $b"},
    {kAtan2, compiler::kOnFloat, "libdevice.atan2($a, $b)"},
    {kDivide, kOnHalves, "$a / $b"},
    {kDivide, compiler::kOnFloat, "libdevice.div_rn($a, $b)"},
    {kDivide, compiler::kOnSigned,
     "tl.where($b == 0, -1, tl.where($b == -1, 0 - $a, $a // tl.where(($b == 0) | ($b == -1), 1, $b)))"},
    {kDivide, compiler::kOnUnsigned, "tl.where($b == 0, $b - 1, $a // tl.where($b == 0, 1, $b))"},
    {kMaximum, compiler::kOnFloat, "tl.maximum($a, $b, tl.PropagateNan.ALL)"},
    {kMaximum, compiler::kOnInteger, "tl.maximum($a, $b)"},
    {kMaximum, compiler::kOnPred, "$a | $b"},
    {kMinimum, compiler::kOnFloat, "tl.minimum($a, $b, tl.PropagateNan.ALL)"},
    {kMinimum, compiler::kOnInteger, "tl.minimum($a, $b)"},
    {kMinimum, compiler::kOnPred, "$a & $b"},
    {kMultiply, kOnReal, "$a * $b"},
    {kMultiply, compiler::kOnPred, "$a & $b"},
    {kOr, compiler::kOnPred | compiler::kOnInteger, "$a | $b"},
    {kPower, compiler::kOnFloat, "libdevice.pow($a, $b)"},
    {kRemainder, compiler::kOnFloat, "libdevice.fmod($a, $b)"},
    {kRemainder, compiler::kOnSigned, "tl.where($b == 0, $a, $a % tl.where(($b == 0) | ($b == -1), 1, $b))"},
    {kRemainder, compiler::kOnUnsigned, "tl.where($b == 0, $a, $a % tl.where($b == 0, 1, $b))"},
    {kShiftLeft, compiler::kOnInteger, "tl.where($b.to($U) < $W, $a << $b, 0)"},
    {kShiftRightArithmetic, compiler::kOnInteger, "($a.to($S) >> tl.where($b.to($U) < $W, $b, $W - 1).to($S)).to($T)"},
    {kShiftRightLogical, compiler::kOnInteger, "tl.where($b.to($U) < $W, $a.to($U) >> $b.to($U), 0).to($T)"},
    {kSubtract, kOnReal, "$a - $b"},
    {kXor, compiler::kOnPred | compiler::kOnInteger, "$a ^ $b"},
    {kClamp, compiler::kOnFloat, "tl.minimum(tl.maximum($b, $a, tl.PropagateNan.ALL), $c, tl.PropagateNan.ALL)"},
    {kClamp, compiler::kOnInteger, "tl.minimum(tl.maximum($b, $a), $c)"},
    {kClamp, compiler::kOnPred, "($b | $a) & $c"},
    {kSelect, compiler::kOnPred | kOnReal, "tl.where($a, $b, $c)"},
};

// Where no row above fits, these ops of one float call a function of libdevice.
constexpr std::pair<Opcode, std::string_view> kLibdeviceFunctions[] = {
    {kAcos, "acos"},       {kAcosh, "acosh"},    {kAsin, "asin"},   {kAsinh, "asinh"}, {kAtan, "atan"},
    {kAtanh, "atanh"},     {kCbrt, "cbrt"},      {kCos, "cos"},     {kCosh, "cosh"},   {kErf, "erf"},
    {kErfc, "erfc"},       {kExp, "exp"},        {kExpm1, "expm1"}, {kLog, "log"},     {kLog1p, "log1p"},
    {kRoundAway, "round"}, {kRoundEven, "rint"}, {kRsqrt, "rsqrt"}, {kSin, "sin"},     {kSinh, "sinh"},
    {kSqrt, "sqrt_rn"},    {kTan, "tan"},        {kTanh, "tanh"},
};

int KindsOf(Type type) {
  if (IsFloat(type)) return compiler::kOnFloat | (type == kF16 ? kOnF16 : 0) | (type == kBF16 ? kOnBF16 : 0);
  return type == kPred ? compiler::kOnPred : IsSigned(type) ? compiler::kOnSigned : compiler::kOnUnsigned;
}

std::optional<std::string> Comparison(const compiler::CompareAttr& compare, Type type) {
  if (compare.total_order && IsFloat(type)) return std::nullopt;
  constexpr std::string_view kSigns[] = {"==", "!=", "<", "<=", ">", ">="};
  return Cat("$a ", kSigns[static_cast<int>(compare.direction)], " $b");
}

// Rounds to nearest, with ties to even.
std::optional<std::string> ReducedPrecision(const compiler::ReducePrecisionAttr& wanted, Type type) {
  if (type != kF32 || wanted.exponent_bits < Info(type).exponent_bits) return std::nullopt;
  const int dropped = Info(type).mantissa_bits - wanted.mantissa_bits;
  if (dropped <= 0) return "$a";
  const std::string bits = "$a.to(tl.uint32, bitcast=True)";
  return Cat("tl.where($a != $a, $a, ((", bits, " + (", bits, " >> ", dropped, " & 1) + ", (1 << (dropped - 1)) - 1,
             ") >> ", dropped, " << ", dropped, ").to(tl.float32, bitcast=True))");
}

// Computes erfc as 2 to the power of a decreasing polynomial. It is within 0.1% even for large arguments, at a third of
// the cost of libdevice's.
std::string ErfcOfBF16() {
  std::string power = "-3.00355061e-06";
  for (const char* term :
       {"0.000124753477", "-0.00217070877", "0.0208091178", "-0.123230453", "-0.9476015", "-1.61731633"})
    power = Cat("tl.fma(", power, ", tl.abs($a), ", term, ")");
  return Cat("tl.fma(tl.exp2(", power, " * tl.abs($a)), tl.where($a < 0, -1.0, 1.0), tl.where($a < 0, 2.0, 0.0))");
}

std::string Saturated(const std::string& held, Type from, Type to) {
  const std::string_view type = SpellingOf(to)->held;
  const int bits = BitWidth(to) - (IsSigned(to) ? 1 : 0);
  const auto real = [&](double value) { return Literal(Tensor::Scalar(from == kF64 ? kF64 : kF32, value)); };
  const std::string lowest = real(IsSigned(to) ? -std::ldexp(1.0, bits) : 0);
  return Cat("tl.where(", held, " >= ", real(std::ldexp(1.0, bits)), ", tl.full((), ", ~uint64_t{0} >> (64 - bits),
             ", ", type, "), tl.where(", held, " != ", held, ", 0.0, tl.maximum(", held, ", ", lowest, ")).to(", type,
             "))");
}

}  // namespace

const TypeSpelling* SpellingOf(Type type) {
  const auto* found = std::ranges::find(kTypes, type, &TypeSpelling::type);
  return found == std::end(kTypes) ? nullptr : found;
}

std::string HeldFromStored(Type type, const std::string& stored) {
  switch (type) {
    case kPred: return Cat(stored, " != 0");
    case kS4: return Cat(stored, " << 4 >> 4");
    case kU4: return Cat(stored, " & 15");
    case kF8E5M2: return Cat("(", stored, ".to(tl.uint16) << 8).to(tl.float16, bitcast=True).to(tl.float32)");
    case kF8E4M3FN: return Cat(stored, ".to(tl.float8e4nv, bitcast=True).to(tl.float16).to(tl.float32)");
    default: return Cat(stored, ".to(", SpellingOf(type)->held, ")");
  }
}

std::string StoredFromHeld(Type type, const std::string& held) {
  return Cat(held, ".to(", SpellingOf(type)->stored, ")");
}

std::optional<std::string> Converted(Type from, Type to, const std::string& held) {
  if (!SpellingOf(to)->has_arithmetic) return std::nullopt;
  // By way of f32, these would round twice.
  if (IsNarrowFloat(to) && BitWidth(from) > 16 && from != kF32) return std::nullopt;
  if (to == kPred) return from == kPred ? held : Cat(held, " != 0");
  if (IsFloat(from) && !IsFloat(to)) return Saturated(held, from, to);
  return Cat(held, ".to(", SpellingOf(to)->held, ")");
}

std::string Literal(const Tensor& scalar) {
  const Type type = scalar.type();
  const std::string_view held = SpellingOf(type)->held;
  if (!IsFloat(type)) {
    const int unused = 64 - BitWidth(type);
    const uint64_t bits = scalar.GetBits(0);
    return Cat("tl.full((), ", IsSigned(type) ? Cat(static_cast<int64_t>(bits << unused) >> unused) : Cat(bits), ", ",
               held, ")");
  }
  const double value = scalar.GetDouble(0);
  if (std::isfinite(value) && (value != 0 || !std::signbit(value)))
    return Cat("tl.full((), ", absl::StrFormat("%.17e", value), ", ", held, ")");
  const Type wide = type == kF64 ? kF64 : kF32;
  return Cat("tl.full((), ", EncodeFloat(wide, value), ", tl.uint", BitWidth(wide), ").to(", held, ", bitcast=True)");
}

std::optional<std::string> FormulaOf(const Instruction& op, Type type) {
  if (!SpellingOf(type)->has_arithmetic) return std::nullopt;
  if (op.opcode == kCompare) return Comparison(op.attr<compiler::CompareAttr>(), type);
  if (compiler::RoundsToOwnType(op)) return "$a";
  if (op.opcode == kReducePrecision) return ReducedPrecision(op.attr<compiler::ReducePrecisionAttr>(), type);
  if (op.opcode == kErfc && type == kBF16) return ErfcOfBF16();
  const auto* formula = std::ranges::find_if(
      kFormulas, [&](const Formula& row) { return row.opcode == op.opcode && (row.kinds & KindsOf(type)) != 0; });
  if (formula == std::end(kFormulas)) {
    for (const auto& [opcode, function] : kLibdeviceFunctions) {
      if (opcode == op.opcode && IsFloat(type)) return Cat("libdevice.", function, "($a)");
    }
    return std::nullopt;
  }
  const std::string width = Cat(BitWidth(type));
  return absl::StrReplaceAll(
      ToAbsl(formula->text),
      {{"$T", ToAbsl(SpellingOf(type)->held)}, {"$S", "tl.int" + width}, {"$U", "tl.uint" + width}, {"$W", width}});
}

bool NeedsRoundedOperands(Opcode opcode) {
  constexpr Opcode kDiscontinuous[] = {kCeil, kCompare, kFloor, kIsFinite, kRemainder, kRoundAway, kRoundEven, kSign};
  return std::ranges::count(kDiscontinuous, opcode) > 0;
}

}  // namespace hlofarm::backends::triton
