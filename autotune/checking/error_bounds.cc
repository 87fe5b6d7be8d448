#include "autotune/checking/error_bounds.h"

#include <algorithm>
#include <array>
#include <limits>

#include "base/summation.h"
#include "compiler/passes/excess_precision.h"

namespace hlofarm::autotune {
namespace {

using enum compiler::Opcode;
using compiler::interpreter::Element;
using compiler::interpreter::ElementOp;
using compiler::interpreter::FloatElement;
using compiler::interpreter::FloatValue;
using Operands = std::span<const ValueWithError>;
using Point = std::array<double, 3>;

// A result this small may be flushed to zero.
constexpr double kFlushed = 2 * std::numeric_limits<float>::min();
constexpr double kUnitsInMathFunction = 16;
constexpr double kUnitsInLgamma = 256;
constexpr double kTermsInTensorCoreStep = 4;  // This is the fewest of any GPU and type.
// This factor covers the second-order terms of a bound.
constexpr double kMargin = 1.01;
// Beyond this relative error, a first-order bound means nothing.
constexpr double kMaxFirstOrderError = 0.25;
// A sum's independent errors are assumed to stay within this many standard deviations.
constexpr double kStandardDeviations = 6;

bool IsOneOf(compiler::Opcode opcode, std::initializer_list<compiler::Opcode> set) {
  return std::ranges::count(set, opcode) > 0;
}
bool IsFinite(const ValueWithError& x) { return std::isfinite(x.value); }
bool Same(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

// Widens a bound by a rounding to `type`, which may or may not happen.
ValueWithError Rounded(Type type, double value, double error, double unit) {
  if (!std::isfinite(value)) return {value};
  const TypeInfo& format = Info(type);
  const double smallest = std::ldexp(1.0, 1 - format.bias - format.mantissa_bits);
  error += kMargin * unit * (std::abs(value) + error) + std::max(smallest, kFlushed);
  // A mask's lowest finite number plus a small one is still that number, so only a clear overflow is unknown. A type
  // without infinity or zero turns values near its limits into NaN.
  const double reach = format.specials == Specials::kIeee ? std::abs(value) * (1 - 4 * unit) : std::abs(value) + error;
  const bool may_vanish = format.specials == Specials::kExponentOnly && value <= 2 * error;
  return reach > LargestFinite(type) || may_vanish || !std::isfinite(error) ? ValueWithError::Unknown()
                                                                            : ValueWithError{value, error};
}

Element Evaluate(const compiler::Instruction& op, Type type, const Point& at) {
  return ElementOp(op, type)(FloatElement(type, at[0]), FloatElement(type, at[1]), FloatElement(type, at[2]));
}

Point CentreOf(Operands operands) {
  Point centre{};
  std::ranges::transform(operands, centre.begin(), &ValueWithError::value);
  return centre;
}

// Calls `visit` with the op's result in f64 at each corner of its operands' bounds, widened by `slack` of their size.
template <typename Visit>
void ForEachCorner(const compiler::Instruction& op, Operands operands, double slack, const Visit& visit) {
  for (unsigned corner = 0; corner < 1U << operands.size(); ++corner) {
    Point point = CentreOf(operands);
    for (size_t i = 0; i < operands.size(); ++i) {
      if (IsFinite(operands[i]))
        point[i] += ((corner >> i & 1) != 0 ? 1 : -1) * (operands[i].error + slack * std::abs(point[i]));
    }
    visit(Evaluate(op, Type::kF64, point));
  }
}

// Evaluates an op in f64. The error is how far its result moves between those corners.
ValueWithError Propagate(const compiler::Instruction& op, Operands operands, double slack) {
  ValueWithError result{FloatValue(Type::kF64, Evaluate(op, Type::kF64, CentreOf(operands)))};
  ForEachCorner(op, operands, slack, [&](Element corner) {
    const double moved = FloatValue(Type::kF64, corner);
    const double distance = Same(moved, result.value) ? 0 : std::abs(moved - result.value);
    result.error = std::isnan(distance) ? INFINITY : std::max(result.error, distance);
  });
  return result;
}

ValueWithError Select(Type type, Operands operands) {
  const auto& [condition, a, b] = std::tie(operands[0], operands[1], operands[2]);
  if (condition.is_exact()) return condition.bits != 0 ? a : b;
  if (!IsFloat(type) || !IsFinite(a) || !IsFinite(b)) return ValueWithError::Unknown();
  return {a.value / 2 + b.value / 2, std::abs(a.value / 2 - b.value / 2) * kMargin + std::max(a.error, b.error)};
}

// Evaluates a comparison, or the conversion of a float to an integer or a pred.
ValueWithError Decide(const compiler::Instruction& op, Operands operands) {
  const ValueWithError& a = operands[0];
  const ValueWithError b = op.opcode == kCompare ? operands[1] : ValueWithError{};
  if (op.opcode == kCompare && op.attr<compiler::CompareAttr>().total_order &&
      (std::isnan(a.value + b.value) || (a.value == 0 && b.value == 0)))
    return ValueWithError::Unknown();
  const ValueWithError centre{.bits = Evaluate(op, Type::kF64, CentreOf(operands)).low};
  if (op.opcode == kIsFinite || (op.opcode == kCompare && op.operands[0] == op.operands[1])) return centre;
  bool settled =
      op.type() != Type::kPred || a.error + b.error == 0 || !(std::abs(a.value - b.value) <= a.error + b.error);
  ForEachCorner(op, operands, 0, [&](Element corner) { settled &= corner.low == centre.bits; });
  return settled ? centre : ValueWithError::Unknown();
}

ValueWithError MathFunction(const compiler::Instruction& op, Operands operands) {
  const double unit = std::min(UnitRoundoff(op.type()), UnitRoundoff(Type::kF32));
  // A negative base has a power only where the exponent is whole.
  const ValueWithError propagated =
      Propagate(op, operands, op.opcode == kPower && operands[0].value < 0 ? 0 : 4 * unit);
  const double size = std::abs(propagated.value);
  if (propagated.is_unknown() || (!IsFinite(propagated) && std::ranges::all_of(operands, IsFinite)))
    return ValueWithError::Unknown();
  // The corners do not show a pole or an extremum between them, nor the sign of a zero.
  if ((IsOneOf(op.opcode, {kAtan2, kDivide, kLgamma, kPower, kRsqrt, kTan}) &&
       propagated.error > kMaxFirstOrderError * size + kFlushed) ||
      (IsOneOf(op.opcode, {kCos, kSin, kTan}) && operands[0].error > kMaxFirstOrderError) ||
      (IsOneOf(op.opcode, {kAtan2, kDivide}) && operands[op.opcode == kDivide ? 1 : 0].value == 0))
    return ValueWithError::Unknown();
  const double own = op.opcode == kLgamma ? kUnitsInLgamma * (size + 1) : kUnitsInMathFunction * size;
  return Rounded(op.type(), propagated.value, 1.5 * propagated.error + own * unit, 2 * UnitRoundoff(op.type()));
}

ValueWithError Arithmetic(const compiler::Instruction& op, Operands operands, bool exact) {
  const auto& [a, b] = std::tie(operands[0], operands[1]);
  const Type type = op.type();
  ValueWithError result;
  if (!IsFinite(a) || !IsFinite(b)) {
    result = Propagate(op, operands, 0);
  } else if (op.opcode == kMultiply) {
    result = {a.value * b.value, std::abs(a.value) * b.error + std::abs(b.value) * a.error + a.error * b.error};
  } else {
    result = {op.opcode == kAdd ? a.value + b.value : a.value - b.value, a.error + b.error};
  }
  if (result.is_unknown()) return result;
  const bool is_plain = result.value == 0 || std::abs(result.value) > kFlushed;
  if (exact && is_plain && type != Type::kF64 && FloatValue(type, FloatElement(type, result.value)) == result.value)
    return result;
  return Rounded(type, result.value, result.error, UnitRoundoff(type));
}

}  // namespace

double UnitRoundoff(Type type) {
  // For f64 it also covers the arithmetic of this file.
  return type == Type::kF64 ? 0x1p-51 : std::ldexp(1.0, -Info(type).mantissa_bits - 1);
}

ValueWithError ValueWithError::Exactly(Type type, Element element) {
  if (IsFloat(type)) return {FloatValue(type, element)};
  return {.bits = compiler::interpreter::IntegerElement(type, element.low).low};
}

bool ValueWithError::Admits(Type type, Element element) const {
  if (is_unknown()) return true;
  if (!IsFloat(type)) return element.low == bits;
  const double actual = FloatValue(type, element);
  if (std::isinf(actual) && std::isfinite(value))
    return std::abs(value + std::copysign(error, actual)) >= LargestFinite(type);
  return Same(actual, value) || std::abs(actual - value) <= error;
}

ValueWithError EvaluateWithError(const compiler::Instruction& op, Type type, Operands operands) {
  if (op.opcode == kSelect) return Select(op.type(), operands);
  // The bound of every op already allows for its rounding.
  if (compiler::RoundsToOwnType(op)) return operands[0];
  if (std::ranges::any_of(operands, &ValueWithError::is_unknown)) return ValueWithError::Unknown();
  const bool exact = std::ranges::all_of(operands, &ValueWithError::is_exact);
  const ValueWithError& first = operands[0];
  if (op.opcode == kBitcastConvert) {
    if (!IsFloat(type)) return ValueWithError::Exactly(op.type(), {first.bits});
    const bool has_loose_bits = !exact || std::isnan(first.value) || std::abs(first.value) < kFlushed;
    return has_loose_bits ? ValueWithError::Unknown()
                          : ValueWithError::Exactly(op.type(), FloatElement(type, first.value));
  }
  if (!IsFloat(type)) {
    return ValueWithError::Exactly(
        op.type(), ElementOp(op, type)({first.bits}, {operands[operands.size() / 2].bits}, {operands.back().bits}));
  }
  if (!IsFloat(op.type())) return Decide(op, operands);
  switch (op.opcode) {
    case kAdd:
    case kMultiply:
    case kSubtract: return Arithmetic(op, operands, exact);
    case kConvert:
    case kReducePrecision:
    case kRemainder: break;
    default:
      return compiler::Has(op.opcode, compiler::kCostly) ? MathFunction(op, operands) : Propagate(op, operands, 0);
  }
  if (exact) return ValueWithError::Exactly(op.type(), Evaluate(op, type, CentreOf(operands)));
  if (op.opcode == kConvert) return Rounded(op.type(), first.value, first.error, UnitRoundoff(op.type()));
  if (op.opcode == kRemainder || op.attr<compiler::ReducePrecisionAttr>().exponent_bits < Info(type).exponent_bits)
    return ValueWithError::Unknown();
  return Rounded(type, first.value, first.error,
                 UnitRoundoff(type) + std::ldexp(1.0, -op.attr<compiler::ReducePrecisionAttr>().mantissa_bits - 1));
}

void SumWithError::AddProduct(const ValueWithError& a, const ValueWithError& b) {
  const double term = a.value * b.value;
  ++terms_;
  sum_ += term;
  if (a.is_unknown() || b.is_unknown()) errors_ = INFINITY;
  if (!std::isfinite(term)) {
    const auto may_be_zero = [](const ValueWithError& x) { return !x.is_exact() && std::abs(x.value) <= x.error; };
    if (!std::isnan(a.value) && !std::isnan(b.value) && (may_be_zero(a) || may_be_zero(b))) errors_ = INFINITY;
    return;
  }
  const double error = std::abs(a.value) * b.error + std::abs(b.value) * a.error + a.error * b.error;
  largest_partial_ = std::max(largest_partial_, std::abs(sum_));
  magnitudes_ += std::abs(term);
  errors_ += error;
  squared_errors_ += error * error;
  shifted_ += a.error * b.value + b.error * a.value;
  scaled_ += std::copysign(error, term);
}

// Summing into a local copy lets the compiler keep it in registers.
[[gnu::flatten]] void SumWithError::AddProducts(Operands a, Operands b) {
  SumWithError sum = *this;
  for (size_t k = 0; k < a.size(); ++k) sum.AddProduct(a[k], b[k]);
  *this = sum;
}

// The worst case would let a dot lose several of a thousand terms. Roundings of terms with both signs mostly cancel, so
// they count as a random walk, with a wide margin, plus any bias.
ValueWithError SumWithError::Total(Type type, double unit, Summation summation) const {
  if (!std::isfinite(errors_) || magnitudes_ > LargestFinite(type)) return ValueWithError::Unknown();
  if (summation == Summation::kRunning && terms_ * unit > kMaxFirstOrderError) return ValueWithError::Unknown();
  const double likely = kStandardDeviations * std::sqrt(squared_errors_) + std::abs(shifted_) + std::abs(scaled_);
  double own = unit * (terms_ * largest_partial_ + 4 * std::sqrt(terms_) * (magnitudes_ + errors_));
  if (summation != Summation::kRunning) {
    const double truncations = summation == Summation::kTensorCores ? terms_ / kTermsInTensorCoreStep : 0;
    own = std::min(own, kSumTolerance * (magnitudes_ + errors_) + unit * truncations * largest_partial_);
  }
  return Rounded(type, sum_, (is_dot_ ? std::min(errors_, likely) : errors_) + own + terms_ * kFlushed,
                 UnitRoundoff(type));
}

}  // namespace hlofarm::autotune
