// Finds blocks of attention in a computation, and proves their masks causal.
#include <algorithm>
#include <cmath>
#include <map>

#include "backends/library_backend.h"
#include "backends/triton/kernels.h"
#include "backends/triton/tile_emitter.h"
#include "compiler/interpreter/element.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/reductions.h"

namespace hlofarm::backends::triton {
namespace {

namespace interpreter = compiler::interpreter;
using enum Opcode;

bool IsHeldInF32(Type type) { return type == Type::kF32 || type == Type::kBF16 || type == Type::kF16; }

class Matcher {
 public:
  Matcher(const Computation& computation, Value first_dot) : graph_(computation), depends_(computation.size()) {
    attention_.first_dot = first_dot;
    depends_[first_dot] = true;
    for (Value value = first_dot + 1; value < graph_.size(); ++value)
      depends_[value] = std::ranges::any_of(graph_[value].operands, [&](Value operand) { return depends_[operand]; });
  }

  std::optional<Attention> Match(Value second_dot) && {
    const Values& operands = graph_[second_dot].operands;
    if (depends_[operands[0]] == depends_[operands[1]]) return std::nullopt;
    if (!IsHeldInF32(graph_[second_dot].type()) || !IsHeldInF32(graph_[attention_.first_dot].type()))
      return std::nullopt;
    attention_.second_dot = second_dot;
    attention_.weights_side = depends_[operands[0]] ? 0 : 1;
    attention_.weights = SkipFactors(operands[attention_.weights_side]);
    return MatchSoftmax(graph_[attention_.weights]) ? std::optional(attention_) : std::nullopt;
  }

 private:
  Value SkipCasts(Value value) const {
    const Instruction& op = graph_[value];
    const bool keeps_it = op.opcode == kReshape || (op.opcode == kConvert && IsHeldInF32(op.type()) &&
                                                    IsHeldInF32(graph_[op.operands[0]].type()));
    return keeps_it ? SkipCasts(op.operands[0]) : value;
  }

  // Skips the ops that are linear in the weights, since the division by the sum can be postponed until after them.
  Value SkipFactors(Value value) {
    value = SkipCasts(value);
    const Instruction& op = graph_[value];
    if (op.opcode == kTranspose) return SkipFactors(op.operands[0]);
    if (std::ranges::count_if(op.operands, [&](Value operand) { return depends_[operand]; }) != 1) return value;
    const size_t last = op.operands.size() - 1;
    if (op.opcode != kMultiply && op.opcode != kDivide && op.opcode != kSelect) return value;
    const bool is_last = depends_[op.operands[last]];
    const Value linear = op.operands[is_last ? last : last - 1];
    const std::optional<double> other = ConstantUnder(graph_, op.operands[is_last ? last - 1 : last]);
    if (!depends_[linear] || (op.opcode == kDivide && is_last) || (op.opcode == kSelect && other != 0.0)) return value;
    attention_.has_factors |= op.opcode != kSelect && !(other && std::isnormal(*other));
    return SkipFactors(linear);
  }

  // If `broadcast` broadcasts a reduction of each row of `input` along that row, returns the reduction; otherwise
  // kNoValue.
  Value RowTotal(Value broadcast, Opcode combiner, Value input) const {
    const compiler::BroadcastView view = compiler::ViewAsBroadcast(graph_, SkipCasts(broadcast));
    Value total = SkipCasts(view.source);
    const double initial = combiner == kAdd ? 0 : -INFINITY;
    if (const Values& operands = graph_[total].operands; graph_[total].opcode == combiner) {
      if (ConstantUnder(graph_, operands[0]) == initial) total = SkipCasts(operands[1]);
      if (ConstantUnder(graph_, operands[1]) == initial) total = SkipCasts(operands[0]);
    }
    const Instruction& reduce = graph_[total];
    if (reduce.opcode != kReduce || reduce.operands.size() != 2) return compiler::kNoValue;
    const Shape& shape = graph_.shape(reduce.operands[0]);
    const bool fits = compiler::CombinerOf(*reduce.bodies[0]) == combiner && SkipCasts(reduce.operands[0]) == input &&
                      ConstantUnder(graph_, reduce.operands[1]) == initial && compiler::IsRowReduction(reduce, shape) &&
                      (view.count == 1 || view.repeat == compiler::ReducedLength(reduce, shape));
    return fits ? total : compiler::kNoValue;
  }

  bool MatchSoftmax(const Instruction& divide) {
    if (divide.opcode != kDivide) return false;
    const Value powers = SkipCasts(divide.operands[0]);
    if (graph_[powers].opcode != kExp) return false;
    const Instruction& shift = graph_[SkipCasts(graph_[powers].operands[0])];
    if (shift.opcode != kSubtract || !IsHeldInF32(shift.type())) return false;
    attention_.scores = shift.operands[0];
    attention_.maximum = RowTotal(shift.operands[1], kMaximum, SkipCasts(attention_.scores));
    attention_.sum = RowTotal(divide.operands[1], kAdd, powers);
    if (attention_.maximum == compiler::kNoValue || attention_.sum == compiler::kNoValue) return false;
    const int64_t rows = graph_.shape(attention_.sum).Count();
    attention_.keys = shift.shape.Count() / rows;
    return depends_[attention_.scores] && graph_.shape(attention_.maximum).Count() == rows;
  }

  const Computation& graph_;
  std::vector<bool> depends_;  // Whether each value depends on the first dot.
  Attention attention_;
};

// exp is zero in f32 from about 104 below the maximum.
constexpr double kVanishingGap = 256;
// The dot stays well inside the range of each type that it passes through.
constexpr double kRoomInRange = 1.0 / 16;

// A value that lies within gain * |dot| of the offset. With no gain it is a constant.
struct Linear {
  double offset = 0;
  double gain = 0;
};

// Evaluates the scores on one side of the diagonal, where `distance`, the key minus the query, lies in `range`.
class MaskEvaluator {
 public:
  MaskEvaluator(IndexAlgebra& algebra, const Computation& body, Value dot, const Index& distance, compiler::Range range)
      : algebra_(algebra), body_(body), dot_(dot), distance_(algebra.Unassumed(distance)), range_(range) {}

  std::optional<Linear> At(Value value, const Index& position) {
    const std::string key = Encode(value, position);
    if (const auto known = known_.find(key); known != known_.end()) return known->second;
    const std::optional<Linear> linear = Evaluate(value, position);
    if (linear && linear->gain > 0)
      largest_dot_ = std::min(largest_dot_, kRoomInRange * LargestFinite(body_[value].type()) / linear->gain);
    return known_[key] = linear;
  }

  double largest_dot() const { return largest_dot_; }

 private:
  std::optional<Linear> Evaluate(Value value, const Index& position) {
    const Instruction& op = body_[value];
    if (value == dot_) return Linear{.gain = 1};
    if (IsView(op.opcode)) return At(op.operands[0], PositionInOperand(algebra_, body_, op, position));
    if (op.opcode == kConstant) return Linear{op.attr<Tensor>().GetDouble(0)};
    if (!compiler::Has(op.opcode, compiler::kElementwise)) return std::nullopt;
    if (op.opcode == kCompare) {
      if (const std::optional<bool> holds = CompareCoordinates(op, position)) return Linear{*holds ? 1.0 : 0.0};
    }
    if (op.opcode == kSelect) {
      const std::optional<Linear> condition = At(op.operands[0], position);
      return condition ? At(op.operands[condition->offset != 0 ? 1 : 2], position) : std::nullopt;
    }
    std::vector<Linear> operands;
    for (const Value operand : op.operands) {
      const std::optional<Linear> linear = At(operand, position);
      if (!linear) return std::nullopt;
      operands.push_back(*linear);
    }
    return Apply(op, operands);
  }

  std::optional<Linear> Apply(const Instruction& op, const std::vector<Linear>& operands) const {
    const Linear& a = operands.front();
    const Linear& b = operands.back();
    if (std::ranges::all_of(operands, [](const Linear& x) { return x.gain == 0; })) return Fold(op, operands);
    if (!IsFloat(op.type())) return std::nullopt;
    if (op.opcode == kConvert) return Linear{Tensor::Scalar(op.type(), a.offset).GetDouble(0), a.gain};
    if (op.opcode == kAdd) return Linear{a.offset + b.offset, a.gain + b.gain};
    if (op.opcode == kSubtract) return Linear{a.offset - b.offset, a.gain + b.gain};
    const auto scaled = [](const Linear& x, double factor) {
      return std::isnormal(factor) ? std::optional(Linear{x.offset * factor, x.gain * std::abs(factor)}) : std::nullopt;
    };
    if (op.opcode == kMultiply && a.gain == 0) return scaled(b, a.offset);
    if (op.opcode == kMultiply && b.gain == 0) return scaled(a, b.offset);
    return op.opcode == kDivide && b.gain == 0 ? scaled(a, 1 / b.offset) : std::nullopt;
  }

  std::optional<Linear> Fold(const Instruction& op, const std::vector<Linear>& operands) const {
    const Type type = body_[op.operands[0]].type();
    if (BitWidth(type) == 64 || BitWidth(op.type()) == 64) return std::nullopt;
    const auto element = [&](size_t i) {
      return interpreter::Load(Tensor::Scalar(type, operands[std::min(i, operands.size() - 1)].offset), 0);
    };
    Tensor result(Shape{op.type(), {}});
    interpreter::Store(result, 0, interpreter::ElementOp(op, type)(element(0), element(1), element(2)));
    return Linear{result.GetDouble(0)};
  }

  // Returns an integer value as an index, if it is a sum of coordinates and small constants.
  std::optional<Index> AsIndex(Value value, const Index& position) {
    const Instruction& op = body_[value];
    if (op.type() != Type::kS32 && op.type() != Type::kS64) return std::nullopt;
    if (IsView(op.opcode)) return AsIndex(op.operands[0], PositionInOperand(algebra_, body_, op, position));
    if (op.opcode == kIota) return algebra_.Unflatten(position, op.shape.dims)[op.index()];
    if (op.opcode == kConvert) return AsIndex(op.operands[0], position);
    if (op.opcode == kConstant) {
      const double number = op.attr<Tensor>().GetDouble(0);
      return std::abs(number) <= INT16_MAX ? std::optional<Index>(static_cast<int64_t>(number)) : std::nullopt;
    }
    if ((op.opcode != kAdd && op.opcode != kSubtract) || op.operands[0] == op.operands[1]) return std::nullopt;
    const std::optional<Index> a = AsIndex(op.operands[0], position);
    const std::optional<Index> b = a ? AsIndex(op.operands[1], position) : std::nullopt;
    if (!a || !b) return std::nullopt;
    return op.opcode == kAdd ? *a + *b : *a - *b;
  }

  std::optional<bool> CompareCoordinates(const Instruction& compare, const Index& position) {
    const std::optional<Index> a = AsIndex(compare.operands[0], position);
    const std::optional<Index> b = AsIndex(compare.operands[1], position);
    const compiler::Direction direction = compare.attr<compiler::CompareAttr>().direction;
    if (!a || !b || direction == compiler::Direction::kEq || direction == compiler::Direction::kNe) return std::nullopt;
    const auto holds = [&](int64_t difference) {
      if (difference == 0) return direction == compiler::Direction::kLe || direction == compiler::Direction::kGe;
      return (difference < 0) == (direction == compiler::Direction::kLt || direction == compiler::Direction::kLe);
    };
    for (const int64_t sign : {1, -1}) {
      const Index rest = algebra_.Unassumed(*a - *b) - distance_ * sign;
      const bool at_start = holds(sign * range_.low + rest.constant);
      if (rest.terms.empty() && at_start == holds(sign * range_.high + rest.constant)) return at_start;
    }
    return std::nullopt;
  }

  IndexAlgebra& algebra_;
  const Computation& body_;
  const Value dot_;
  const Index distance_;
  const compiler::Range range_;
  std::map<std::string, std::optional<Linear>> known_;
  double largest_dot_ = kRoomInRange * LargestFinite(Type::kF32);
};

}  // namespace

std::optional<Attention> FindAttention(const Computation& computation) {
  const Values dots = DotsOf(computation);
  for (size_t second = 1; second < dots.size(); ++second) {
    for (size_t first = second; first-- > 0;) {
      if (std::optional<Attention> found = Matcher(computation, dots[first]).Match(dots[second])) return found;
    }
  }
  return std::nullopt;
}

std::optional<double> LargestDotHiddenByCausalMask(IndexAlgebra& algebra, const Computation& body,
                                                   const Attention& attention, const Index& position,
                                                   const Index& query, const Index& key) {
  MaskEvaluator earlier(algebra, body, attention.first_dot, key - query, {INT32_MIN, 0});
  MaskEvaluator later(algebra, body, attention.first_dot, key - query, {1, INT32_MAX});
  const std::optional<Linear> visible = earlier.At(attention.scores, position);
  const std::optional<Linear> hidden = later.At(attention.scores, position);
  if (!visible || !hidden || !std::isfinite(visible->offset) || attention.has_factors) return std::nullopt;
  // The first key is visible in every row, which bounds the row's maximum from below. Half the gap is left for
  // rounding.
  const double gap = (visible->offset - hidden->offset) / 2 - std::abs(visible->offset) - kVanishingGap;
  if (std::isnan(gap) || gap <= 0) return std::nullopt;
  return std::min({gap / (visible->gain + hidden->gain), earlier.largest_dot(), later.largest_dot()});
}

}  // namespace hlofarm::backends::triton
