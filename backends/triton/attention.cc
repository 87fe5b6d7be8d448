#include "backends/triton/attention.h"

#include <algorithm>
#include <cmath>

#include "backends/library_calls.h"
#include "backends/triton/kernels.h"
#include "backends/triton/tile_indexing.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/reductions.h"

namespace hlofarm::backends::triton {
namespace {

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

}  // namespace hlofarm::backends::triton
