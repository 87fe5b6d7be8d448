#include "autotune/checking/inputs.h"

#include <algorithm>
#include <random>

#include "autotune/checking/algorithms/algorithms.h"
#include "compiler/cost/cost_model.h"
#include "compiler/fusion/fusion.h"

namespace hlofarm::autotune {
namespace {

namespace interpreter = compiler::interpreter;
using enum compiler::Opcode;

constexpr int64_t kPeriod = 4099;
constexpr int64_t kSmallIntegers = 8;
// Uniform numbers of this size, over the fourth root of a dot's length, give sums whose variance is near 1.
constexpr double kDotScale = 1.7;
// Positive floats stay this far from zero, where logarithms and divisions magnify errors.
constexpr double kMinPositive = 0.25;

// The values that an instruction's users can take.
struct Domain {
  bool positive = false;
  double scale = 1;
  int64_t indices = 0;  // If not zero, the value is an index into a dimension of this size.

  void Meet(const Domain& other) {
    positive |= other.positive;
    scale = std::min(scale, other.scale);
    indices = std::max(indices, other.indices);
  }
};

// Returns how many positions an index operand chooses among, or 0 if the operand holds data.
int64_t IndexRangeOf(const compiler::Computation& computation, const compiler::Instruction& op, size_t slot) {
  const Dims& sizes = computation.shape(op.operands[0]).dims;
  if (op.opcode == kDynamicSlice && slot >= 1) return sizes[slot - 1] - op.shape.dims[slot - 1] + 1;
  if (op.opcode == kDynamicUpdateSlice && slot >= 2)
    return sizes[slot - 2] - computation.shape(op.operands[1]).dims[slot - 2] + 1;
  if ((op.opcode != kGather && op.opcode != kScatter) || slot != op.shapes().size()) return 0;
  const Dims chosen = Pick(sizes, op.attr<compiler::IndexingAttr>().index_map);
  return chosen.empty() ? 0 : std::ranges::min(chosen);
}

Domain DomainOfOperand(const compiler::Computation& computation, const compiler::Instruction& op, size_t slot,
                       const Domain& own) {
  if (const int64_t range = IndexRangeOf(computation, op, slot); range > 0) return {.indices = range};
  if (compiler::Has(op.opcode, compiler::kMovesData) || op.opcode == kConvert || op.opcode == kGetResult) return own;
  switch (op.opcode) {
    case kConvolution:
    case kDot: return {.scale = kDotScale * std::pow(compiler::TermsOf(computation, op), -0.25)};
    case kLgamma:
    case kLog:
    case kLog1p:
    case kRsqrt:
    case kSqrt: return {.positive = true};
    case kPower: return {.positive = slot == 0};
    case kDivide: return {.positive = own.positive || slot == 1};
    case kMultiply: return op.operands[0] == op.operands[1] ? Domain{} : Domain{own.positive, 1, own.indices};
    case kAdd:
    case kClamp:
    case kMaximum:
    case kMinimum:
    case kReduce:
    case kSelect: return {own.positive, 1, own.indices};
    default: return {};
  }
}

Tensor MakePeriod(const Shape& shape, const Domain& domain, uint64_t seed) {
  // The standard fixes the engine's numbers, but not those of its distributions.
  std::mt19937_64 random(seed);
  Tensor period(Shape{shape.type, {std::clamp<int64_t>(shape.Count(), 1, kPeriod)}});
  const bool has_sign = !domain.positive && Info(shape.type).specials != Specials::kExponentOnly;
  for (int64_t i = 0; i < period.shape().Count(); ++i) {
    const uint64_t bits = random() >> 11;
    const double unit = static_cast<double>(bits) * 0x1p-53;
    const auto small = static_cast<int64_t>(bits % kSmallIntegers);
    const int64_t whole = domain.indices > 0     ? static_cast<int64_t>(bits % domain.indices)
                          : !has_sign            ? small + 1
                          : IsSigned(shape.type) ? small - kSmallIntegers / 2
                                                 : small;
    const double real = domain.scale * (has_sign ? 2 * unit - 1 : unit + kMinPositive);
    interpreter::Store(period, i,
                       IsFloat(shape.type)
                           ? interpreter::FloatElement(shape.type, real)
                           : interpreter::IntegerElement(shape.type, shape.type == Type::kPred ? bits % 2 : whole));
  }
  return period;
}

}  // namespace

SeededInputs::SeededInputs(const compiler::Computation& computation, std::optional<int> nan_operand)
    : nan_operand_(nan_operand) {
  if (compiler::FindAlgorithm(computation)) {
    periods_ = PeriodsOfAlgorithm(computation);
    return;
  }
  std::vector<Domain> domains(computation.size());
  for (compiler::Value value = computation.size() - 1; value >= 0; --value) {
    const compiler::Instruction& op = computation[value];
    for (size_t slot = 0; slot < op.operands.size(); ++slot)
      domains[op.operands[slot]].Meet(DomainOfOperand(computation, op, slot, domains[value]));
  }
  for (const compiler::Value parameter : computation.parameters) {
    const Tensor& period =
        periods_.emplace_back(MakePeriod(computation.shape(parameter), domains[parameter], periods_.size()));
    std::vector<double>& numbers = floats_.emplace_back(IsFloat(period.type()) ? period.shape().Count() : 0);
    for (int64_t i = 0; i < std::ssize(numbers); ++i)
      numbers[i] = interpreter::FloatValue(period.type(), interpreter::Load(period, i));
  }
}

interpreter::Element SeededInputs::At(int operand, int64_t position) const {
  const Tensor& period = periods_[operand];
  if (position == 0 && operand == nan_operand_) return interpreter::FloatElement(period.type(), NAN);
  return interpreter::Load(period, position % period.shape().dims[0]);
}

std::vector<int> OperandsOfContraction(const compiler::Computation& computation) {
  const compiler::Instruction* contraction = compiler::FindContraction(computation);
  std::vector<int> operands;
  if (!contraction) return operands;
  // Correct code may or may not multiply the right operand of a gradient by the zeros between and around the pixels.
  std::vector<bool> is_left_out(computation.size());
  is_left_out[contraction->operands[1]] =
      contraction->opcode == kConvolution &&
      contraction->attr<compiler::ConvolutionAttr>().kind != compiler::ConvolutionKind::kForward;
  for (compiler::Value value = computation.size() - 1; value >= 0; --value) {
    if (!is_left_out[value]) continue;
    for (const compiler::Value operand : computation[value].operands) is_left_out[operand] = true;
  }
  for (compiler::Value value : contraction->operands) {
    while (!computation[value].operands.empty()) value = computation[value].operands[0];
    if (computation[value].opcode == kParameter && IsFloat(computation[value].type()) && !is_left_out[value])
      operands.push_back(static_cast<int>(computation[value].index()));
  }
  return operands;
}

}  // namespace hlofarm::autotune
