#include <algorithm>
#include <cmath>

#include "compiler/passes/simplifier.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;

bool IsSplat(const Builder& builder, Value value, double wanted) {
  const Tensor* splat = SplatOf(builder, value);
  return splat && !IsComplex(splat->type()) && splat->GetDouble(0) == wanted &&
         std::signbit(splat->GetDouble(0)) == std::signbit(wanted);
}

// Whether op(x, value) is x. The neutral element of a sum of floats is -0, since -0 + 0 is +0.
bool IsNeutral(const Builder& builder, Opcode opcode, Value value) {
  const Type type = builder.type(value);
  switch (opcode) {
    case kAdd: return IsSplat(builder, value, IsFloat(type) ? -0.0 : 0.0);
    case kSubtract:
    case kOr:
    case kXor:
    case kShiftLeft:
    case kShiftRightArithmetic:
    case kShiftRightLogical: return IsSplat(builder, value, 0);
    case kMultiply:
    case kDivide:
    case kPower: return IsSplat(builder, value, 1);
    case kAnd: return type == Type::kPred && IsSplat(builder, value, 1);
    case kMaximum: return IsSplat(builder, value, -INFINITY);
    case kMinimum: return IsSplat(builder, value, INFINITY);
    default: return false;
  }
}

// op(broadcast(a), broadcast(b)) is broadcast(op(a, b)), which computes each value once.
std::optional<Value> ComputeBeforeBroadcast(Builder& builder, const Instruction& op) {
  Dims placement;
  for (const Value operand : op.operands) {
    const Instruction& source = builder[operand];
    const bool wraps_scalar = source.opcode == kReshape && builder.dims(source.operands[0]).empty();
    if (wraps_scalar) continue;
    if (source.opcode != kBroadcast) return std::nullopt;
    if (source.dims().empty()) continue;
    if (!placement.empty() && placement != source.dims()) return std::nullopt;
    placement = source.dims();
  }
  Instruction small = op;
  small.shape.dims = Pick(op.shape.dims, placement);
  for (Value& operand : small.operands) {
    operand = builder[operand].operands[0];
    if (builder.dims(operand).empty()) operand = builder.Broadcast(operand, small.shape.dims, {});
  }
  return builder.Broadcast(builder.Add(std::move(small)), op.shape.dims, placement);
}

// A trip through a wider type changes nothing. One through a narrower type rounds on purpose, so it stays.
std::optional<Value> SimplifyConvert(Builder& builder, const Instruction& convert) {
  const Instruction& middle = builder[convert.operands[0]];
  if (middle.type() == convert.type()) return convert.operands[0];
  if (middle.opcode != kConvert) return std::nullopt;
  const Value source = middle.operands[0];
  const bool same_kind = Info(builder.type(source)).kind == Info(middle.type()).kind;
  if (!same_kind || !HoldsEveryValueOf(middle.type(), builder.type(source))) return std::nullopt;
  return builder.Convert(source, convert.type());
}

std::optional<Value> SimplifySelect(const Builder& builder, const Instruction& select) {
  if (select.operands[1] == select.operands[2]) return select.operands[1];
  const Tensor* condition = SplatOf(builder, select.operands[0]);
  if (!condition) return std::nullopt;
  return select.operands[condition->GetInteger(0) != 0 ? 1 : 2];
}

// For integers, max(x, y) >= y always holds.
std::optional<Value> SimplifyCompare(Builder& builder, const Instruction& compare) {
  const Instruction& left = builder[compare.operands[0]];
  if (compare.attr<CompareAttr>().direction != Direction::kGe || left.opcode != kMaximum || !IsInteger(left.type()) ||
      std::ranges::count(left.operands, compare.operands[1]) == 0) {
    return std::nullopt;
  }
  return builder.Splat(compare.shape, 1);
}

// Division by a power of two is an exact multiplication.
std::optional<Value> DivideByMultiplying(Builder& builder, const Instruction& divide) {
  const Tensor* divisor = SplatOf(builder, divide.operands[1]);
  if (!divisor || !IsFloat(divide.type())) return std::nullopt;
  int exponent = 0;
  if (std::abs(std::frexp(divisor->GetDouble(0), &exponent)) != 0.5) return std::nullopt;
  const double reciprocal = 1 / divisor->GetDouble(0);
  if (!std::isfinite(reciprocal) || Tensor::Scalar(divide.type(), reciprocal).GetDouble(0) != reciprocal) {
    return std::nullopt;
  }
  return builder.Binary(kMultiply, divide.operands[0], builder.Scalar(divide.type(), reciprocal));
}

}  // namespace

std::optional<Value> SimplifyElementwise(Builder& builder, const Instruction& op) {
  const Value first = op.operands[0];
  if (op.operands.size() == 2) {
    if (IsNeutral(builder, op.opcode, op.operands[1])) return first;
    if (Has(op.opcode, kCommutative) && IsNeutral(builder, op.opcode, first)) return op.operands[1];
  }
  std::optional<Value> simpler;
  if (op.opcode == kConvert) simpler = SimplifyConvert(builder, op);
  if (op.opcode == kSelect) simpler = SimplifySelect(builder, op);
  if (op.opcode == kCompare) simpler = SimplifyCompare(builder, op);
  if (op.opcode == kDivide) simpler = DivideByMultiplying(builder, op);
  if (op.opcode == kPower && IsSplat(builder, op.operands[1], 2)) simpler = builder.Binary(kMultiply, first, first);
  if (op.opcode == kNot && builder[first].opcode == kNot) simpler = builder[first].operands[0];
  return simpler ? simpler : ComputeBeforeBroadcast(builder, op);
}

}  // namespace hlofarm::compiler
