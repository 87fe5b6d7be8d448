#include "backends/cuda_expressions.h"

#include <bit>

#include "absl/strings/str_join.h"
#include "backends/backend.h"
#include "backends/discontinuous_ops.h"
#include "compiler/passes/excess_precision.h"

namespace hlofarm::backends {
namespace {

using enum Opcode;
using enum options::Refusal::Kind;

bool IsF8(Type type) { return IsFloat(type) && BitWidth(type) == 8; }

// Returns the struct of expressions.cuh that converts a narrow float.
std::string FormatOf(Type type) {
  if (!IsF8(type)) return type == Type::kF16 ? "scalar::F16" : "scalar::BF16";
  const TypeInfo& format = Info(type);
  return Cat("scalar::F8<", format.mantissa_bits, ", ", format.bias, ", ", EncodeFloat(type, LargestFinite(type)) + 1,
             ", ", format.specials == Specials::kIeee ? "true" : "false", ">");
}

// Returns an integer's low bits as a value of the type.
std::string Wrapped(Type type, std::string_view integer) {
  if (type == Type::kPred) return Cat("bool((", integer, ") & 1)");
  return Cat("scalar::Wrap<", CudaValueType(type), ", ", BitWidth(type), ">(", integer, ")");
}

std::string ConstantOf(const Tensor& constant) {
  const Type type = constant.type();
  if (!IsFloat(type)) return Wrapped(type, Cat(constant.GetBits(0), "ull"));
  if (type == Type::kF64) return Cat("WithBits<double>(", constant.GetBits(0), "ull)");
  const auto number = static_cast<float>(DecodeFloat(type, constant.GetBits(0)));
  return Cat("WithBits<float>(", type == Type::kF32 ? constant.GetBits(0) : std::bit_cast<uint32_t>(number), "u)");
}

std::string Converted(Type from, Type to, const std::string& x) {
  if (from == to) return x;
  if (to == Type::kPred) return Cat("(", x, " != 0)");
  if (IsInteger(to)) {
    return IsFloat(from) ? Cat("scalar::Saturate<", CudaValueType(to), ", ", BitWidth(to), ">(", x, ")")
                         : Wrapped(to, x);
  }
  const bool rounds_twice = IsNarrowFloat(to) && BitWidth(from) > 16 && from != Type::kF32;
  return CudaRounded(to, Cat(rounds_twice ? "scalar::NarrowToOdd" : CudaValueType(to), "(", x, ")"));
}

std::string Compared(const compiler::CompareAttr& attr, Type type, const std::string& a, const std::string& b) {
  constexpr std::string_view kOperators[] = {" == ", " != ", " < ", " <= ", " > ", " >= "};
  const std::string_view key = attr.total_order && IsFloat(type) ? "scalar::OrderKey" : "";
  return Cat("(", key, "(", a, ")", kOperators[static_cast<int>(attr.direction)], key, "(", b, "))");
}

std::string Reduced(const compiler::ReducePrecisionAttr& wanted, Type type, const std::string& x) {
  const TypeInfo& format = Info(type);
  // The value has at least the mantissa of f32, and it keeps its exponent under a request for 0 bits.
  return Cat("scalar::ReducePrecision<", wanted.exponent_bits < format.exponent_bits ? wanted.exponent_bits : 0, ", ",
             std::min(wanted.mantissa_bits, format.mantissa_bits), ">(", x, ")");
}

// Returns the function that computes the op on floats, or nothing.
std::string_view FloatFunction(Opcode opcode, Type type) {
  const bool is_fast = IsNarrowFloat(type);
  switch (opcode) {
    case kAbs: return "fabs";
    case kAcos: return "acos";
    case kAcosh: return "acosh";
    case kAsin: return "asin";
    case kAsinh: return "asinh";
    case kAtan: return "atan";
    case kAtanh: return "atanh";
    case kCbrt: return "cbrt";
    case kCeil: return "ceil";
    case kCos: return "cos";
    case kCosh: return "cosh";
    case kErf: return "erf";
    case kErfc: return type == Type::kBF16 ? "scalar::FastErfc" : "erfc";
    case kExp: return is_fast ? "scalar::FastExp" : "exp";
    case kExpm1: return "expm1";
    case kFloor: return "floor";
    case kIsFinite: return "isfinite";
    case kLgamma: return "lgamma";
    case kLog: return "log";
    case kLog1p: return "log1p";
    case kLogistic: return is_fast ? "scalar::FastLogistic" : "scalar::Logistic";
    case kNegate: return "-";
    case kRoundAway: return "round";
    case kRoundEven: return "rint";
    case kRsqrt: return "rsqrt";
    case kSign: return "scalar::Sign";
    case kSin: return "sin";
    case kSinh: return "sinh";
    case kSqrt: return "sqrt";
    case kTan: return "tan";
    case kTanh: return type == Type::kBF16 ? "scalar::FastTanh" : "tanh";
    case kAdd: return "scalar::Add";
    case kAtan2: return "atan2";
    case kDivide: return is_fast ? "scalar::FastDivide" : "scalar::Divide";
    case kMaximum: return "scalar::Maximum";
    case kMinimum: return "scalar::Minimum";
    case kMultiply: return "scalar::Multiply";
    case kPower: return "pow";
    case kRemainder: return "fmod";
    case kSubtract: return "scalar::Subtract";
    default: return {};
  }
}

// Returns the member of scalar::Integers that computes the op, or nothing.
std::string_view IntegerFunction(Opcode opcode, Type type) {
  switch (opcode) {
    case kAbs: return "Abs";
    case kClz: return "CountLeadingZeros";
    case kNegate: return "Negate";
    case kNot: return "Not";
    case kPopcnt: return "CountOnes";
    case kSign: return "Sign";
    case kAdd: return type == Type::kPred ? "Or" : "Add";
    case kAnd: return "And";
    case kDivide: return "Divide";
    case kMaximum: return "Maximum";
    case kMinimum: return "Minimum";
    case kMultiply: return "Multiply";
    case kOr: return "Or";
    case kPower: return "Power";
    case kRemainder: return "Remainder";
    case kShiftLeft: return "ShiftLeft";
    case kShiftRightArithmetic: return "ShiftRightArithmetic";
    case kShiftRightLogical: return "ShiftRightLogical";
    case kSubtract: return "Subtract";
    case kXor: return "Xor";
    default: return {};
  }
}

std::string Arithmetic(Opcode opcode, Type type, const std::string& operands) {
  if (IsFloat(type)) return Cat(FloatFunction(opcode, type), "(", operands, ")");
  return Cat("scalar::Integers<", CudaValueType(type), ", ", BitWidth(type), ">::", IntegerFunction(opcode, type), "(",
             operands, ")");
}

// Whether the op's operands must be rounded, because their excess precision could change its result by a whole step.
bool SeesExcessPrecision(const Instruction& op) {
  return op.opcode == kConvert ? !IsFloat(op.type()) : IsDiscontinuous(op.opcode);
}

}  // namespace

std::optional<options::Refusal> CudaRefuses(Type type) {
  if (!IsComplex(type) && type != Type::kF8E8M0FNU) return std::nullopt;
  return MakeRefusal(kRefusedType, "it has no element-wise code for ", Name(type));
}

std::optional<options::Refusal> CudaRefuses(const Computation& computation, const Instruction& op) {
  options::Refusal refusal = MakeRefusal(kRefusedOp, "it has no element-wise code for ", Name(op.opcode));
  if (!op.is_array()) return refusal;
  if (auto of_type = CudaRefuses(op.type())) return of_type;
  if (op.opcode == kParameter || (op.opcode == kConstant && op.shape.Count() == 1)) return std::nullopt;
  if (op.operands.empty()) return refusal;
  const Type type = computation[op.operands.back()].type();
  if (auto of_type = CudaRefuses(type)) return of_type;
  switch (op.opcode) {
    case kBroadcast:
    case kClamp:
    case kCompare:
    case kConvert:
    case kReducePrecision:
    case kReshape:
    case kSelect: return std::nullopt;
    case kBitcastConvert:
      // The value of a narrow float does not keep the bits of a NaN.
      if (BitWidth(type) != BitWidth(op.type()) || IsNarrowFloat(type) || op.type() == Type::kPred) return refusal;
      return std::nullopt;
    default:
      if ((IsFloat(type) ? FloatFunction(op.opcode, type) : IntegerFunction(op.opcode, type)).empty()) return refusal;
      return std::nullopt;
  }
}

std::optional<options::Refusal> CudaRefuses(const Computation& body) {
  for (const Instruction& op : body.instructions) {
    if (auto refusal = CudaRefuses(body, op)) return refusal;
  }
  return std::nullopt;
}

std::string CudaValueType(Type type) {
  if (type == Type::kPred) return "bool";
  if (IsFloat(type)) return type == Type::kF64 ? "double" : "float";
  return Cat(IsSigned(type) ? "scalar::s" : "u", 8 * ByteWidth(type));
}

std::string CudaStoredType(Type type) {
  return IsNarrowFloat(type) || BitWidth(type) < 8 ? Cat("u", 8 * ByteWidth(type)) : CudaValueType(type);
}

std::string CudaValueOfStored(Type type, std::string_view stored) {
  if (IsNarrowFloat(type)) return Cat(FormatOf(type), "::Widen(", stored, ")");
  if (type == Type::kPred) return Cat("((", stored, ") != 0)");
  return BitWidth(type) < 8 ? Wrapped(type, stored) : Cat("(", stored, ")");
}

std::string CudaStoredOfValue(Type type, std::string_view value) {
  if (IsNarrowFloat(type)) return Cat(FormatOf(type), "::Narrow(", value, ")");
  return type == Type::kS4 ? Wrapped(Type::kU4, value) : Cat(CudaStoredType(type), "(", value, ")");
}

std::string CudaRounded(Type type, std::string_view value) {
  return Cat(IsNarrowFloat(type) ? Cat(FormatOf(type), "::Round") : "", "(", value, ")");
}

std::string CudaExpression(const Computation& computation, const Instruction& op,
                           std::span<const std::string> operands) {
  if (op.opcode == kConstant) return ConstantOf(op.attr<Tensor>());
  const Type type = computation[op.operands.back()].type();
  std::vector<std::string> x(operands.begin(), operands.end());
  for (size_t slot = 0; slot < x.size() && SeesExcessPrecision(op); ++slot) {
    const Opcode source = computation[op.operands[slot]].opcode;
    if (source != kParameter && source != kConstant) x[slot] = CudaRounded(type, x[slot]);
  }
  std::string result;
  switch (op.opcode) {
    case kBroadcast:
    case kReshape: return x[0];
    case kSelect: return Cat("(", x[0], " ? ", x[1], " : ", x[2], ")");
    case kCompare: return Compared(op.attr<compiler::CompareAttr>(), type, x[0], x[1]);
    case kConvert: return Converted(type, op.type(), x[0]);
    case kBitcastConvert:
      return CudaValueOfStored(op.type(), Cat("WithBits<", CudaStoredType(op.type()), ">(", x[0], ")"));
    case kClamp: return Arithmetic(kMinimum, type, Cat(Arithmetic(kMaximum, type, Cat(x[1], ", ", x[0])), ", ", x[2]));
    case kReducePrecision:
      if (compiler::RoundsToOwnType(op)) return CudaRounded(type, operands[0]);
      return CudaRounded(type, Reduced(op.attr<compiler::ReducePrecisionAttr>(), type, x[0]));
    default: result = Arithmetic(op.opcode, type, absl::StrJoin(x, ", "));
  }
  // The f8 types differ too much from f32, in range and in special values, to go unrounded.
  return IsF8(op.type()) ? CudaRounded(type, result) : result;
}

std::string CudaStatements(const Computation& body, std::span<const std::string> arguments) {
  const std::vector<bool> rounds = compiler::FindValuesToRound(body);
  std::string text;
  for (Value value = 0; value < body.size(); ++value) {
    const Instruction& op = body[value];
    std::string expression =
        op.opcode == kParameter
            ? arguments[op.index()]
            : CudaExpression(body, op, compiler::ListOf<std::vector<std::string>>(op.operands, CudaName));
    if (rounds[value] && op.opcode != kParameter) expression = CudaRounded(op.type(), expression);
    Append(text, "[[maybe_unused]] const ", CudaValueType(op.type()), " ", CudaName(value), " = ", expression, ";\n");
  }
  return text;
}

}  // namespace hlofarm::backends
