#include "compiler/passes/recognize_grouped_dots.h"

#include "compiler/ir/loop_rewrite.h"
#include "compiler/passes/expand/expr.h"
#include "compiler/passes/simplifier.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;
using expand::Expr;
using expand::Exprs;

// The plain dot is as fast if it has fewer multiplications than this, or fewer groups.
constexpr double kMinMultiplications = 1 << 20;
constexpr int64_t kMinGroups = 3;
constexpr int64_t kMaxRows = int64_t{1} << 30;

// An array [groups, rows, columns] that holds each row of `matrix` in that row's group, and zeros elsewhere.
struct MaskedRows {
  Value matrix;
  Value ends;
};

Value SourceOfBroadcast(const Builder& builder, Value value, const Dims& placement) {
  const Instruction& op = builder[value];
  return op.opcode == kBroadcast && op.dims() == placement ? op.operands[0] : kNoValue;
}

bool IsZero(const Builder& builder, Value value) {
  const Tensor* constant =
      builder[value].opcode == kConstant ? &builder[value].attr<Tensor>() : SplatOf(builder, value);
  return constant != nullptr && constant->shape().Count() == 1 && constant->GetBits(0) == 0;
}

// Returns the vector with which a comparison in that direction bounds the number of the row, on that side of it.
Value BoundOfRows(const Builder& builder, Value comparison, Direction direction, int side) {
  const Instruction& op = builder[comparison];
  if (op.opcode != kCompare || op.attr<CompareAttr>().direction != direction) return kNoValue;
  const Instruction& row = builder[op.operands[1 - side]];
  if (row.opcode != kIota || row.index() != 1 || !IsSigned(row.type()) || BitWidth(row.type()) < 32) return kNoValue;
  return SourceOfBroadcast(builder, op.operands[side], {0});
}

bool AreEndsOfGroupsBefore(const Builder& builder, Value begins, Value ends) {
  const Instruction& joined = builder[begins];
  if (joined.opcode != kConcatenate || joined.operands.size() != 2 || !IsZero(builder, joined.operands[0]))
    return false;
  const Instruction& rest = builder[joined.operands[1]];
  return rest.opcode == kSlice && rest.operands[0] == ends && rest.attr<SliceAttr>() == SliceAttr{{0}, {1}} &&
         rest.shape.Count() + 1 == joined.shape.Count();
}

std::optional<MaskedRows> MatchMaskedRows(const Builder& builder, Value value) {
  const Instruction& select = builder[value];
  if (select.opcode != kSelect || select.shape.rank() != 3 || !IsZero(builder, select.operands[2])) return std::nullopt;
  const Instruction& mask = builder[select.operands[0]];
  const Value matrix = SourceOfBroadcast(builder, select.operands[1], {1, 2});
  if (mask.opcode != kAnd || matrix == kNoValue) return std::nullopt;
  const Value begins = BoundOfRows(builder, mask.operands[0], Direction::kLe, 0);
  const Value ends = BoundOfRows(builder, mask.operands[1], Direction::kLt, 1);
  if (begins == kNoValue || ends == kNoValue || !AreEndsOfGroupsBefore(builder, begins, ends)) return std::nullopt;
  return MaskedRows{matrix, ends};
}

std::optional<GroupedDotKind> KindOf(const DotAttr& attr) {
  if (attr.lhs_batch == Dims{0} && attr.rhs_batch == Dims{0} && attr.lhs_contracting == Dims{1} &&
      attr.rhs_contracting == Dims{1}) {
    return GroupedDotKind::kTerms;
  }
  if (!attr.lhs_batch.empty() || attr.lhs_contracting != Dims{2, 0} || attr.rhs_contracting[1] != 0)
    return std::nullopt;
  return attr.rhs_contracting[0] == 1 ? GroupedDotKind::kRows : GroupedDotKind::kRowsByTransposes;
}

Expr BeginsOf(Expr ends) { return PadInDim(ends, 0, 0, 1, -1); }

// Computes the dot as it was written, but with one group's copy of the rows at a time.
Expr DotGroupByGroup(const Instruction& dot, GroupedDotKind kind, const Exprs& operands) {
  expand::Graph& graph = operands[0].graph();
  const Expr ends = operands[2];
  const Expr begins = BeginsOf(ends);
  const Expr zeros = Widened(graph.Splat(dot.type(), dot.shape.dims, 0));
  const Exprs sums = graph.Loop(ends.dim(0), {zeros}, [&](Expr group, const Exprs& state) -> Exprs {
    const auto of_group = [&](Expr x) { return DynamicSliceInDim(x, 0, group, 1); };
    const auto masked = [&](Expr matrix) {
      const Expr row = graph.Iota(ends.type(), {1, matrix.dim(0), 1}, 1);
      return Select((of_group(begins) <= row) & (row < of_group(ends)), Reshape(matrix, Join({1}, matrix.dims())), 0);
    };
    const bool sums_rows = kind == GroupedDotKind::kTerms;
    const Value rhs = graph.Use(sums_rows ? masked(operands[1]) : of_group(operands[1]));
    const Expr part = Build(&Builder::Dot, masked(operands[0]), rhs, dot.attr<DotAttr>(), zeros.type());
    return {sums_rows ? UpdateInDim(state[0], 0, group, part) : state[0] + part};
  });
  return Convert(sums[0], dot.type());
}

Body BranchOf(const Exprs& operands, const std::function<Expr(const Exprs&)>& result) {
  Builder body;
  expand::Graph graph(body);
  return MakeBody(body.Finish(graph.Use(result(Each(operands, [&](Expr x) { return graph.Parameter(x.shape()); })))));
}

std::optional<Values> RecognizeDot(Builder& builder, const Instruction& dot, const PassOptions& options) {
  if (dot.opcode != kDot || dot.attr<DotAttr>().algorithm != DotAlgorithm::kUnset) return std::nullopt;
  const Shape& masked = builder.shape(dot.operands[0]);
  const Shape& right = builder.shape(dot.operands[1]);
  const std::optional<MaskedRows> lhs = MatchMaskedRows(builder, dot.operands[0]);
  const std::optional<GroupedDotKind> kind = KindOf(dot.attr<DotAttr>());
  if (!lhs || !kind || right.rank() != 3 || right.type != masked.type || !IsFloat(masked.type) ||
      BitWidth(masked.type) < 16 || !IsFloat(dot.type()) || masked.dims[0] < kMinGroups || masked.dims[1] > kMaxRows ||
      static_cast<double>(masked.Count()) * dot.shape.dims.back() < kMinMultiplications) {
    return std::nullopt;
  }
  Value rhs = dot.operands[1];
  if (kind == GroupedDotKind::kTerms) {
    const std::optional<MaskedRows> rows = MatchMaskedRows(builder, rhs);
    if (!rows || rows->ends != lhs->ends) return std::nullopt;
    rhs = rows->matrix;
  }
  expand::Graph graph(builder);
  const Exprs operands = graph.Wrap(Values{lhs->matrix, rhs, lhs->ends});
  const GroupedDotAttr attr{*kind, options.highest_precision ? Precision::kHighest : dot.attr<DotAttr>().precision};
  const Body grouped = BranchOf(operands, [&](const Exprs& in) {
    expand::Graph& branch = in[0].graph();
    const Values arrays = branch.Use(Exprs{in[0], in[1], Convert(Min(in[2], in[0].dim(0)), Type::kS32)});
    return branch.Wrap(branch.builder().Add(kGroupedDot, dot.shape, arrays, attr));
  });
  const Body plain = BranchOf(operands, [&](const Exprs& in) { return DotGroupByGroup(dot, *kind, in); });
  const Expr is_out_of_order = Reduce(kOr, BeginsOf(operands[2]) > operands[2], 0, {0});
  const Values arguments = graph.Use(Concat({Convert(is_out_of_order, Type::kS32)}, operands));
  return Values{builder.Add(kConditional, dot.shape, arguments, {}, {grouped, plain})};
}

}  // namespace

Computation RecognizeGroupedDots(const Computation& computation, const PassOptions& options) {
  const auto is_candidate = [](const Computation& owner, const Instruction& op) {
    return op.opcode == kDot && owner[op.operands[0]].opcode == kSelect;
  };
  if (options.expands_algorithms || !AnyInstruction(computation, is_candidate)) return computation;
  return RewriteAndSimplify(
      computation, [&](Builder& builder, const Instruction& op) { return RecognizeDot(builder, op, options); });
}

}  // namespace hlofarm::compiler
