#include "backends/llvm/elementwise.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "backends/discontinuous_ops.h"
#include "backends/llvm/conversions.h"
#include "compiler/passes/excess_precision.h"
#include "llvm/IR/IntrinsicsNVPTX.h"

namespace hlofarm::backends {
namespace {

using enum Opcode;
namespace intrinsic = llvm::Intrinsic;

Lanes Compare(CodeBuilder& code, compiler::Direction direction, Type type, Lanes a, Lanes b) {
  using P = llvm::CmpInst;
  constexpr std::array kFloat{P::FCMP_OEQ, P::FCMP_UNE, P::FCMP_OLT, P::FCMP_OLE, P::FCMP_OGT, P::FCMP_OGE};
  constexpr std::array kSigned{P::ICMP_EQ, P::ICMP_NE, P::ICMP_SLT, P::ICMP_SLE, P::ICMP_SGT, P::ICMP_SGE};
  constexpr std::array kUnsigned{P::ICMP_EQ, P::ICMP_NE, P::ICMP_ULT, P::ICMP_ULE, P::ICMP_UGT, P::ICMP_UGE};
  const auto& for_integers = IsSigned(type) ? kSigned : kUnsigned;
  return code.ir.CreateCmp((IsFloat(type) ? kFloat : for_integers)[static_cast<int>(direction)], a, b);
}

// Returns a signed integer that sorts as the float does in the total order.
Lanes OrderKey(CodeBuilder& code, Type type, Element x) {
  Lanes bits = ToBits(code, type, x);
  if (Info(type).specials == Specials::kExponentOnly) return code.ir.CreateXor(bits, 0x80);
  return code.ir.CreateXor(bits, code.ir.CreateLShr(code.ir.CreateAShr(bits, BitWidth(type) - 1), 1));
}

Lanes ReducePrecision(CodeBuilder& code, Type type, const compiler::ReducePrecisionAttr& wanted, Element x) {
  auto& ir = code.ir;
  const Type carrier = BitWidth(type) < 16 ? Type::kF32 : type;
  Lanes bits = ToBits(code, carrier, carrier == type ? x : Element{x.value});
  if (const int dropped = Info(carrier).mantissa_bits - wanted.mantissa_bits; dropped > 0) {
    Lanes half =
        ir.CreateAdd(ir.CreateAnd(ir.CreateLShr(bits, dropped), 1), Integer(bits, (uint64_t{1} << (dropped - 1)) - 1));
    bits = ir.CreateShl(ir.CreateLShr(ir.CreateAdd(bits, half), dropped), dropped);
  }
  Lanes value = FromBits(code, carrier, bits).value;
  if (wanted.exponent_bits < Info(type).exponent_bits) {
    const int bias = (1 << (wanted.exponent_bits - 1)) - 1;
    Lanes size = ir.CreateUnaryIntrinsic(intrinsic::fabs, value);
    size = ir.CreateSelect(ir.CreateFCmpOGE(size, Real(size, std::ldexp(1.0, bias + 1))), Real(size, INFINITY), size);
    size = ir.CreateSelect(ir.CreateFCmpOLT(size, Real(size, std::ldexp(1.0, 1 - bias))), Real(size, 0), size);
    value = ir.CreateBinaryIntrinsic(intrinsic::copysign, size, value);
  }
  return ir.CreateSelect(ir.CreateFCmpUNO(x.value, x.value), x.value, value);
}

// Follows StableHLO: x / 0 is all ones and x % 0 is x. The most negative number divided by -1 is itself.
Lanes DivideIntegers(CodeBuilder& code, Opcode opcode, bool is_signed, Lanes a, Lanes b) {
  auto& ir = code.ir;
  Lanes all_ones = llvm::Constant::getAllOnesValue(a->getType());
  Lanes by_zero = ir.CreateIsNull(b);
  Lanes by_minus_one = is_signed ? ir.CreateICmpEQ(b, all_ones) : llvm::Constant::getNullValue(by_zero->getType());
  Lanes safe = ir.CreateSelect(ir.CreateOr(by_zero, by_minus_one), Integer(b, 1), b);
  if (opcode == kRemainder)
    return ir.CreateSelect(by_zero, a, is_signed ? ir.CreateSRem(a, safe) : ir.CreateURem(a, safe));
  Lanes quotient = is_signed ? ir.CreateSDiv(a, safe) : ir.CreateUDiv(a, safe);
  return ir.CreateSelect(by_zero, all_ones, ir.CreateSelect(by_minus_one, ir.CreateNeg(a), quotient));
}

// A negative exponent gives 0, unless the base is 1 or -1.
Lanes IntegerPower(CodeBuilder& code, Type type, Lanes base, Lanes exponent) {
  auto& ir = code.ir;
  Lanes one = Integer(base, 1);
  Lanes result = code.Repeat(BitWidth(type), {one, base, exponent}, [&](const Index&, const LanesList& state) {
    Lanes is_odd = ir.CreateIsNotNull(ir.CreateAnd(state[2], 1));
    return LanesList{ir.CreateSelect(is_odd, ir.CreateMul(state[0], state[1]), state[0]),
                     ir.CreateMul(state[1], state[1]), ir.CreateLShr(state[2], 1)};
  })[0];
  if (!IsSigned(type)) return result;
  Lanes is_unit = ir.CreateOr(ir.CreateICmpEQ(base, one), ir.CreateICmpEQ(ir.CreateNeg(base), one));
  return ir.CreateSelect(ir.CreateOr(is_unit, ir.CreateIsNotNeg(exponent)), result, Integer(base, 0));
}

// Floats keep their NaN and the sign of their zero.
Lanes Sign(CodeBuilder& code, Type type, Lanes a) {
  auto& ir = code.ir;
  if (IsFloat(type)) {
    return ir.CreateSelect(ir.CreateFCmpONE(a, Real(a, 0)),
                           ir.CreateBinaryIntrinsic(intrinsic::copysign, Real(a, 1), a), a);
  }
  Lanes nonzero = ir.CreateZExt(ir.CreateIsNotNull(a), a->getType());
  return IsSigned(type) ? ir.CreateOr(nonzero, ir.CreateAShr(a, BitWidth(type) - 1)) : nonzero;
}

// Returns the maximum or the minimum. For a CPU's scalars LLVM would branch, which a scatter's data make unpredictable.
Lanes Extreme(CodeBuilder& code, bool is_maximum, Type type, Lanes a, Lanes b) {
  auto& ir = code.ir;
  const bool avoids_branch = !code.on_gpu() && !IsVector(a);
  if (!IsFloat(type)) {
    const bool is_signed = IsSigned(type);
    const intrinsic::ID id =
        is_maximum ? (is_signed ? intrinsic::smax : intrinsic::umax) : (is_signed ? intrinsic::smin : intrinsic::umin);
    llvm::Type* wide = avoids_branch && BitWidth(type) < 32 ? ir.getInt32Ty() : a->getType();
    return ir.CreateTrunc(
        ir.CreateBinaryIntrinsic(id, ir.CreateIntCast(a, wide, is_signed), ir.CreateIntCast(b, wide, is_signed)),
        a->getType());
  }
  if (!avoids_branch) return is_maximum ? ir.CreateMaximum(a, b) : ir.CreateMinimum(a, b);
  if (is_maximum) return ir.CreateFNeg(Extreme(code, false, type, ir.CreateFNeg(a), ir.CreateFNeg(b)));
  // The two orders differ only for NaNs and zeros, and the union of their bits is then a NaN or the lesser zero.
  const auto bits_of_lesser = [&](Lanes x, Lanes y) {
    return ir.CreateBitCast(ir.CreateSelect(ir.CreateFCmpOLT(x, y), x, y),
                            ir.getIntNTy(x->getType()->getPrimitiveSizeInBits()));
  };
  Lanes one_order = bits_of_lesser(a, b);
  return ir.CreateBitCast(ir.CreateOr(one_order, bits_of_lesser(b, a)), a->getType());
}

// A CPU shifts each lane by its own amount only in 32 bits. Such constant amounts unpack 4-bit numbers.
Lanes ShiftRight(CodeBuilder& code, Lanes a, Lanes b) {
  auto& ir = code.ir;
  const auto* amounts = llvm::dyn_cast<llvm::Constant>(b);
  if (code.on_gpu() || !amounts || !IsVector(b) || amounts->getSplatValue() ||
      a->getType()->getScalarSizeInBits() >= 32)
    return ir.CreateLShr(a, b);
  llvm::Type* wide = Like(a, ir.getInt32Ty());
  Lanes widened = ir.CreateZExt(a, wide);
  return ir.CreateTrunc(ir.CreateLShr(widened, ir.CreateZExt(b, wide)), a->getType());
}

// The switch has no default, so a new opcode does not compile until it has a case.
Lanes Arithmetic(CodeBuilder& code, Opcode opcode, Type type, const LanesList& operands) {
  auto& ir = code.ir;
  Lanes a = operands[0];
  Lanes b = operands.back();
  const bool is_float = IsFloat(type);
  const bool is_signed = IsSigned(type);
  if (type == Type::kPred && (opcode == kAdd || opcode == kMaximum)) opcode = kOr;
  if (type == Type::kPred && (opcode == kMultiply || opcode == kMinimum)) opcode = kAnd;
  const auto unary = [&](intrinsic::ID id) -> Lanes { return ir.CreateUnaryIntrinsic(id, a); };
  const auto math = [&](std::string_view name) { return EmitMath(code, name, type, operands); };
  const auto unless_oversize = [&](Lanes shifted) {
    return ir.CreateSelect(ir.CreateICmpULT(b, Integer(b, BitWidth(type))), shifted, Integer(a, 0));
  };
  switch (opcode) {
    case kAbs:
      if (is_float) return unary(intrinsic::fabs);
      return is_signed ? ir.CreateBinaryIntrinsic(intrinsic::abs, a, ir.getFalse()) : a;
    case kAcos: return math("acos");
    case kAcosh: return math("acosh");
    case kAsin: return math("asin");
    case kAsinh: return math("asinh");
    case kAtan: return math("atan");
    case kAtanh: return math("atanh");
    case kCbrt: return math("cbrt");
    case kCeil: return unary(intrinsic::ceil);
    case kClz: return ir.CreateBinaryIntrinsic(intrinsic::ctlz, a, ir.getFalse());
    case kCos: return math("cos");
    case kCosh: return math("cosh");
    case kErf: return math("erf");
    case kErfc: return math("erfc");
    case kExp: return math("exp");
    case kExpm1: return math("expm1");
    case kFloor: return unary(intrinsic::floor);
    case kIsFinite: return ir.CreateFCmpOLT(unary(intrinsic::fabs), Real(a, INFINITY));
    case kLgamma: return math("lgamma");
    case kLog: return math("log");
    case kLog1p: return math("log1p");
    case kLogistic: return Logistic(code, type, a);
    case kNegate: return is_float ? ir.CreateFNeg(a) : ir.CreateNeg(a);
    case kNot: return ir.CreateNot(a);
    case kPopcnt: return unary(intrinsic::ctpop);
    case kRoundAway: return unary(intrinsic::round);
    case kRoundEven: return unary(intrinsic::rint);
    case kRsqrt:
      if (!code.on_gpu() || type == Type::kF64) return Divide(code, type, Real(a, 1), unary(intrinsic::sqrt));
      // The instruction keeps denormals, and is about as accurate as a rounded root and a rounded quotient.
      return code.EachLane(
          {a}, [&](llvm::ArrayRef<llvm::Value*> x) { return ir.CreateIntrinsic(intrinsic::nvvm_rsqrt_approx_f, x); });
    case kSign: return Sign(code, type, a);
    case kSin: return math("sin");
    case kSinh: return math("sinh");
    case kSqrt: return unary(intrinsic::sqrt);
    case kTan: return math("tan");
    case kTanh: return math("tanh");
    case kAdd: return is_float ? ir.CreateFAdd(a, b) : ir.CreateAdd(a, b);
    case kAnd: return ir.CreateAnd(a, b);
    case kAtan2: return math("atan2");
    case kDivide: return is_float ? Divide(code, type, a, b) : DivideIntegers(code, opcode, is_signed, a, b);
    case kMaximum:
    case kMinimum: return Extreme(code, opcode == kMaximum, type, a, b);
    case kMultiply: return is_float ? ir.CreateFMul(a, b) : ir.CreateMul(a, b);
    case kOr: return ir.CreateOr(a, b);
    case kPower: return is_float ? math("pow") : IntegerPower(code, type, a, b);
    case kRemainder: return is_float ? math("fmod") : DivideIntegers(code, opcode, is_signed, a, b);
    case kShiftLeft: return unless_oversize(ir.CreateShl(a, b));
    case kShiftRightArithmetic: {
      Lanes max_shift = Integer(b, BitWidth(type) - 1);
      return ir.CreateAShr(a, ir.CreateSelect(ir.CreateICmpULT(b, max_shift), b, max_shift));
    }
    case kShiftRightLogical: return unless_oversize(ShiftRight(code, a, b));
    case kSubtract: return is_float ? ir.CreateFSub(a, b) : ir.CreateSub(a, b);
    case kXor:
      return ir.CreateXor(a, b);
      // clang-format off
    // EmitElementwise handles these.
    case kClamp: case kCompare: case kConvert: case kReducePrecision: case kSelect:
    // Passes expand these into other ops.
    case kBesselI1e: case kComplex: case kDigamma: case kErfInv: case kImag: case kNextAfter: case kPolygamma:
    case kReal: case kZeta:
    // These are not element-wise. FusionEmitter handles those that can be in a kernel.
    case kParameter ... kGetResult: case kBitcastConvert ... kGroupedDot: break;
      // clang-format on
  }
  HF_FATAL(Name(opcode), " is not an arithmetic op");
}

}  // namespace

Element EmitElementwise(CodeBuilder& code, const Computation& computation, const Instruction& op, Elements operands) {
  const Type type = computation[op.operands.back()].type();
  if (op.opcode == kConvert) return Convert(code, operands[0], type, op.type());
  if (compiler::RoundsToOwnType(op)) return Rounded(code, type, operands[0]);
  if (op.opcode == kBitcastConvert) return FromBits(code, op.type(), ToBits(code, type, operands[0]));
  if (op.opcode == kSelect) return SelectElement(code, operands[0].value, operands[1], operands[2]);

  const bool total_order = op.opcode == kCompare && op.attr<compiler::CompareAttr>().total_order && IsFloat(type);
  LanesList values;
  for (Element& operand : operands) {
    if (IsDiscontinuous(op.opcode)) operand = Rounded(code, type, operand);
    values.push_back(total_order ? OrderKey(code, type, operand) : operand.value);
  }
  code.UnifyLanes(values);
  if (op.opcode == kCompare) {
    return {Compare(code, op.attr<compiler::CompareAttr>().direction, total_order ? Type::kS64 : type, values[0],
                    values[1])};
  }
  Element result;
  if (op.opcode == kReducePrecision) {
    result.value = ReducePrecision(code, type, op.attr<compiler::ReducePrecisionAttr>(), operands[0]);
  } else if (op.opcode == kClamp) {
    result.value =
        Arithmetic(code, kMinimum, type, {Arithmetic(code, kMaximum, type, {values[1], values[0]}), values[2]});
  } else {
    result.value = Arithmetic(code, op.opcode, type, values);
  }
  // The f8 types differ too much from f32, in range and in special values, to go unrounded.
  return BitWidth(op.type()) == 8 || op.opcode == kReducePrecision ? Rounded(code, op.type(), result) : result;
}

Elements EmitScalarBody(CodeBuilder& code, const Computation& body, const Elements& arguments) {
  const std::vector<bool> rounds = compiler::FindValuesToRound(body);
  Elements values;
  for (const Instruction& op : body.instructions) {
    Elements operands;
    for (const Value operand : op.operands) operands.push_back(values[operand]);
    switch (op.opcode) {
      case kParameter: values.push_back(arguments[op.index()]); break;
      case kConstant: values.push_back(ConstantElement(code, op.attr<Tensor>())); break;
      case kReshape:
      case kBroadcast: values.push_back(operands[0]); break;
      default: values.push_back(EmitElementwise(code, body, op, std::move(operands)));
    }
    if (rounds[values.size() - 1]) values.back() = Rounded(code, op.type(), values.back());
  }
  Elements results;
  for (const Value result : body.results) results.push_back(values[result]);
  return results;
}

}  // namespace hlofarm::backends
