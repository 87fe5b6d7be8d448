#include "compiler/passes/attention/dots.h"

#include <algorithm>

#include "compiler/ir/dot_algorithm.h"

namespace hlofarm::compiler::attention {
namespace {

using enum Opcode;

const Dims& BatchDims(const Instruction& dot, int side) {
  return side == 0 ? dot.attr<DotAttr>().lhs_batch : dot.attr<DotAttr>().rhs_batch;
}

void Assign(Layout& layout, const Dims& dims, const Layout& from, const Dims& from_dims) {
  for (size_t i = 0; i < dims.size(); ++i) layout[dims[i]] = from[from_dims[i]];
}

// Returns the 16-bit type that the dot's algorithm rounds its operands to, if it does.
std::optional<Type> RoundingOf(const Instruction& dot) {
  const DotAlgorithmInfo& info = Info(dot.attr<DotAttr>().algorithm);
  return info.matmuls == 1 && info.operands && IsNarrowFloat(*info.operands) ? info.operands : std::nullopt;
}

bool ChangesPrecision(const Graph& graph, Value value) {
  const Instruction& op = graph[value];
  return op.opcode == kConvert && IsAttentionType(op.type()) && IsAttentionType(graph[op.operands[0]].type());
}

// If the op multiplies or divides its operand on `side` by a factor of that kind, returns what it multiplies by.
std::optional<Polynomial> FactorOf(Region& region, Polynomials& polynomials, const View& view, int side, Factors kind) {
  const Instruction& op = region.graph[view.value];
  if (op.opcode != kMultiply && (op.opcode != kDivide || side != 0)) return std::nullopt;
  const View source = region.Source({op.operands[1 - side], view.layout});
  const bool is_constant = region.graph[source.value].opcode == kConstant && AxesOf(source.layout) == 0;
  if (kind != (is_constant ? Factors::kConstants : Factors::kRowStatistics)) return std::nullopt;
  if (!IsSubset(AxesOf(source.layout), region.row_axes())) return std::nullopt;
  const std::optional<Term> term = region.Read(source);
  if (!term) return std::nullopt;
  const Polynomial& factor = polynomials.Of(*term);
  const bool fits = is_constant ? AsScalar(factor).has_value() : !polynomials.IsPlain(*term);
  if (!fits || !polynomials.IsInvertible(factor)) return std::nullopt;
  return op.opcode == kMultiply ? factor : polynomials.Over(Scalar(1), factor);
}

std::optional<Step> NextStep(Region& region, Polynomials& polynomials, const Step& step, Value reader, Axes repeated) {
  const Graph& graph = region.graph;
  const Instruction& op = graph[reader];
  const bool sums = graph.IsSum(reader) && IsSubset(AxesOf(PickCoordinates(step.view.layout, op.dims())), repeated);
  if (op.opcode == kReshape || op.opcode == kTranspose || sums || ChangesPrecision(graph, reader)) {
    const std::optional<Layout> layout = region.LayoutOfReader(step.view, reader);
    return layout ? std::optional(Step{{reader, *layout}, step.factor}) : std::nullopt;
  }
  const View view{reader, step.view.layout};
  const Factors kind = AsScalar(step.factor) ? Factors::kConstants : Factors::kRowStatistics;
  const std::optional<Polynomial> factor =
      FactorOf(region, polynomials, view, op.operands[0] == step.view.value ? 0 : 1, kind);
  return factor ? std::optional(Step{view, polynomials.Times(step.factor, *factor)}) : std::nullopt;
}

}  // namespace

bool FitsAttention(const Graph& graph, Value dot, int sm) {
  const Instruction& op = graph[dot];
  const auto has_type = [&](Value value) { return IsAttentionType(graph[value].type()); };
  if (op.opcode != kDot || !has_type(dot) || !std::ranges::all_of(op.operands, has_type)) return false;
  const DotAlgorithmInfo& info = Info(op.attr<DotAttr>().algorithm);
  return info.algorithm == DotAlgorithm::kUnset ||
         (info.accumulator == Type::kF32 && !TakesF8(info.algorithm) && (sm == 0 || sm >= info.min_sm));
}

Precision PrecisionOf(const Instruction& dot) {
  const auto& attr = dot.attr<DotAttr>();
  if (attr.algorithm == DotAlgorithm::kUnset) return attr.precision;
  return RoundingOf(dot) || attr.algorithm == DotAlgorithm::kTF32TF32F32 ? Precision::kDefault : Precision::kHighest;
}

const Dims& ContractingDims(const Instruction& dot, int side) {
  return side == 0 ? dot.attr<DotAttr>().lhs_contracting : dot.attr<DotAttr>().rhs_contracting;
}

Dims FreeDims(const Graph& graph, Value dot, int side) {
  const Instruction& op = graph[dot];
  return OtherDims(std::ssize(graph.dims(op.operands[side])), Join(BatchDims(op, side), ContractingDims(op, side)));
}

std::optional<std::array<View, 2>> OperandsOfDot(Region& region, const View& result, Digit contracted) {
  const Instruction& dot = region.graph[result.value];
  const int64_t batch_rank = std::ssize(BatchDims(dot, 0));
  std::array<View, 2> operands;
  int64_t first_free = batch_rank;
  for (int side = 0; side < 2; ++side) {
    const Dims& sizes = region.graph.dims(dot.operands[side]);
    const Dims free = FreeDims(region.graph, result.value, side);
    operands[side] = {dot.operands[side], Layout(sizes.size())};
    Layout& layout = operands[side].layout;
    Assign(layout, BatchDims(dot, side), result.layout, Sequence(batch_rank));
    Assign(layout, free, result.layout, Sequence(std::ssize(free), first_free));
    first_free += std::ssize(free);
    if (!region.space.Place(contracted, ContractingDims(dot, side), sizes, layout) || !IsWhole(layout, sizes)) {
      return std::nullopt;
    }
  }
  return operands;
}

std::optional<Contraction> ContractionOf(Region& region, Value dot, int side, Digit features) {
  const Graph& graph = region.graph;
  const Instruction& op = graph[dot];
  const Dims& sizes = graph.dims(op.operands[1 - side]);
  std::array<Layout, 2> layouts;
  const Layout& member = layouts[side] = region.members().at(op.operands[side]);
  Layout& other = layouts[1 - side] = Layout(sizes.size());
  Assign(other, BatchDims(op, 1 - side), member, BatchDims(op, side));
  Assign(other, ContractingDims(op, 1 - side), member, ContractingDims(op, side));
  if (!region.space.Place(features, FreeDims(graph, dot, 1 - side), sizes, other)) return std::nullopt;
  const Layout result = Concat(PickCoordinates(layouts[0], Join(BatchDims(op, 0), FreeDims(graph, dot, 0))),
                               PickCoordinates(layouts[1], FreeDims(graph, dot, 1)));
  return Contraction{{op.operands[1 - side], other}, {dot, result}};
}

Operand FactorOut(Region& region, Polynomials& polynomials, const View& view, Factors factors) {
  const Graph& graph = region.graph;
  Operand operand{view, graph[view.value].type()};
  while (true) {
    operand.source = region.Source(operand.source);
    const Instruction& op = graph[operand.source.value];
    int side = 0;
    if (ChangesPrecision(graph, operand.source.value)) {
      // A statistic may be applied before the operand is rounded.
      if (op.type() != Type::kF32 && factors != Factors::kRowStatistics) return operand;
      if (operand.type == Type::kF32) operand.type = graph[op.operands[0]].type();
    } else {
      std::optional<Polynomial> factor = FactorOf(region, polynomials, operand.source, side, factors);
      if (!factor) factor = FactorOf(region, polynomials, operand.source, ++side, factors);
      if (!factor) return operand;
      operand.factor = polynomials.Times(operand.factor, *factor);
    }
    region.liveness.Track(operand.source.value);
    operand.source.value = op.operands[side];
  }
}

Operand ReadOperand(Region& region, Polynomials& polynomials, Value dot, const View& view, Factors factors) {
  const std::optional<Type> rounding = RoundingOf(region.graph[dot]);
  const bool rounds_scaled = rounding && rounding != region.graph[view.value].type() && factors == Factors::kConstants;
  Operand operand = FactorOut(region, polynomials, view, rounds_scaled ? Factors::kNone : factors);
  operand.type = rounding.value_or(operand.type);
  return operand;
}

Chain FollowResult(Region& region, Polynomials& polynomials, Step first, Axes repeated) {
  Chain chain{std::move(first)};
  while (true) {
    const Values& readers = region.graph.Readers(chain.back().view.value);
    std::optional<Step> next;
    // The gradient reads a result too, if that has yet to be divided by the row's sum.
    for (size_t i = 0; !next && i < readers.size() && (readers.size() == 1 || !AsScalar(chain.back().factor)); ++i) {
      if (readers[i] != kNoValue) next = NextStep(region, polynomials, chain.back(), readers[i], repeated);
    }
    if (!next) return chain;
    region.liveness.Track(chain.back().view.value);
    chain.push_back(*std::move(next));
  }
}

}  // namespace hlofarm::compiler::attention
