// A ragged dot of matrices is a grouped-dot. Any other is a plain dot whose left operand gets a leading dimension for
// the groups, and is zero outside each.
#include <algorithm>
#include <array>

#include "compiler/import/lowering/cumulative_sum.h"
#include "compiler/import/lowering/lowering.h"
#include "compiler/ir/shape_rules.h"
#include "compiler/ir/verifier.h"
#include "compiler/passes/expand/expr.h"

namespace hlofarm::compiler::text {
namespace {

using expand::Expr;
using expand::Exprs;

// With more elements than this in the grouped operand, a loop takes one group at a time.
constexpr int64_t kMaxGroupedElements = int64_t{1} << 24;
// A grouped-dot counts its rows in s32, with room for a tile past the last.
constexpr int64_t kMaxGroupedRows = int64_t{1} << 30;

// The dimensions in `attr` and `placement` are those of the grouped operand.
struct RaggedDot {
  Expr lhs;
  DotAttr attr;
  Type type;
  int64_t ragged_dim;
  Dims placement;  // The dimensions that those of the group sizes map to.
  bool contracts;  // Whether the ragged dimension is contracted, so that each group has a result of its own.
};

Expr DotOfGroups(const RaggedDot& dot, Expr sizes, Expr ends, Expr rhs) {
  expand::Graph& graph = sizes.graph();
  const Dims grouped = Join({sizes.dims().back()}, dot.lhs.dims());
  const Expr place = graph.Iota(Type::kS64, grouped, dot.ragged_dim + 1);
  const Expr member =
      (place >= Broadcast(ends - sizes, grouped, dot.placement)) & (place < Broadcast(ends, grouped, dot.placement));
  const Values operands =
      graph.Use(Exprs{Select(member, Broadcast(dot.lhs, grouped, Sequence(dot.lhs.rank(), 1)), 0), rhs});
  const Value matmul = graph.builder().Dot(operands[0], operands[1], dot.attr, dot.type);
  // Only the reader's own builder checks what it is given, and a loop's body has another.
  const Builder& built = graph.builder();
  FailIfError(VerifyInstruction(built[matmul], std::array{&built[operands[0]], &built[operands[1]]}));
  if (!dot.contracts) return graph.Wrap(matmul);
  const Dims groups = {std::ssize(dot.attr.lhs_batch)};
  return Transpose(graph.Wrap(matmul), Join(groups, OtherDims(built.shape(matmul).rank(), groups)));
}

Expr DotGroupByGroup(const RaggedDot& dot, Expr sizes, Expr ends, Expr rhs, const Shape& result) {
  expand::Graph& graph = sizes.graph();
  const int last = sizes.rank() - 1;
  const int64_t groups = sizes.dim(last);
  const int64_t group_dim = dot.contracts ? 0 : dot.attr.rhs_contracting.back();
  const Dims& by_group = dot.contracts ? result.dims : rhs.dims();
  if (by_group.empty() || by_group[group_dim] != groups) Fail(ToString(by_group), " does not have ", groups, " groups");
  const Expr zeros = graph.Splat(result.type, result.dims, 0);
  return graph.Loop(groups, {zeros}, [&](Expr group, const Exprs& state) -> Exprs {
    const Expr part =
        DotOfGroups(dot, DynamicSliceInDim(sizes, last, group, 1), DynamicSliceInDim(ends, last, group, 1),
                    dot.contracts ? rhs : DynamicSliceInDim(rhs, group_dim, group, 1));
    if (part.dims() != (dot.contracts ? WithDim(result.dims, 0, 1) : result.dims)) {
      Fail("the operands of this ragged dot do not give ", result.ToString());
    }
    return {dot.contracts ? UpdateInDim(state[0], 0, group, part) : state[0] + part};
  })[0];
}

bool IsOfMatrices(const Op& op, const DotAttr& attr, bool contracts) {
  const Shape& lhs = op.out.shape(op.operands[0]);
  const Shape& rhs = op.out.shape(op.operands[1]);
  return lhs.rank() == 2 && rhs.rank() == (contracts ? 2 : 3) && op.out.shape(op.operands[2]).rank() == 1 &&
         attr.lhs_batch.empty() && attr.rhs_batch.empty() && attr.lhs_contracting.size() == 1 &&
         attr.rhs_contracting.size() == 1 && attr.algorithm == DotAlgorithm::kUnset && lhs.type == rhs.type &&
         IsFloat(lhs.type) && BitWidth(lhs.type) >= 16 && IsFloat(op.shape().type) && lhs.dims[0] <= kMaxGroupedRows &&
         lhs.dims[1] <= kMaxGroupedRows;
}

Value AddGroupedDot(Op& op, const DotAttr& attr, int64_t ragged_dim, const Dims& rhs_group) {
  expand::Graph graph(op.out);
  const Expr lhs = Transpose(graph.Wrap(op.operands[0]), {ragged_dim, 1 - ragged_dim});
  Expr rhs = graph.Wrap(op.operands[1]);
  GroupedDotKind kind = GroupedDotKind::kTerms;
  if (rhs_group.empty()) {
    rhs = Transpose(rhs, {attr.rhs_contracting[0], 1 - attr.rhs_contracting[0]});
  } else {
    const Dims sides = OtherDims(rhs.rank(), rhs_group);
    kind = attr.rhs_contracting[0] == sides[0] ? GroupedDotKind::kRows : GroupedDotKind::kRowsByTransposes;
    rhs = Transpose(rhs, Join(rhs_group, sides));
  }
  // Back ends rely on the ends, whatever the sizes are.
  const Expr sizes = Min(Max(Convert(graph.Wrap(op.operands[2]), Type::kS64), 0), lhs.dim(0));
  const Expr ends = Convert(Min(CumulativeSum(sizes), lhs.dim(0)), Type::kS32);
  return op.out.Add(Opcode::kGroupedDot, op.shape(), graph.Use(Exprs{lhs, rhs, ends}),
                    GroupedDotAttr{kind, attr.precision});
}

}  // namespace

Values LowerRaggedDot(Op& op) {
  op.Takes(3);
  if (const auto numbers = op.attributes.Find({"ragged_dot_dimension_numbers"})) op.attributes.AddFieldsOf(*numbers);
  DotAttr attr = ReadDot(op);
  const Dims ragged = op.attributes.Get({"lhs_ragged_dims", "lhs_ragged_dimensions"}).Integers();
  const Dims rhs_group = op.attributes.IntegersOr({"rhs_group_dims", "rhs_group_dimensions"});
  Normalizer& out = op.out;
  const Shape& lhs = out.shape(op.operands[0]);
  const Shape& sizes = out.shape(op.operands[2]);
  const Dims used = Join(attr.lhs_batch, attr.lhs_contracting);
  FailIfError(CheckDims("the left operand", used, lhs.rank()));
  FailIfError(CheckDims("the ragged dimension", ragged, lhs.rank()));
  FailIfError(CheckDims("the right operand", Join(Join(attr.rhs_batch, attr.rhs_contracting), rhs_group),
                        out.shape(op.operands[1]).rank()));
  if (ragged.size() != 1 || sizes.rank() == 0 || !IsInteger(sizes.type) ||
      rhs_group.size() != (Contains(used, ragged[0]) ? 0 : 1)) {
    Fail(op.statement.name, " needs one ragged dimension, integer group sizes, and a group dimension exactly if the ",
         "ragged one is neither a batch nor contracted");
  }
  if (Contains(attr.lhs_batch, ragged[0])) return {out.Dot(op.operands[0], op.operands[1], attr, op.shape().type)};

  const bool contracts = Contains(attr.lhs_contracting, ragged[0]);
  if (IsOfMatrices(op, attr, contracts)) return {AddGroupedDot(op, attr, ragged[0], rhs_group)};

  // The group sizes may vary along the dimensions that come before the ragged one.
  Dims leading = contracts ? used : Join(attr.lhs_batch, OtherDims(lhs.rank(), used));
  leading.erase(sizes.rank() == 1 ? leading.begin() : std::ranges::find(leading, ragged[0]), leading.end());
  const auto expands = [](int64_t from, int64_t to) { return from == to || from == 1; };
  if (!std::ranges::equal(std::span(sizes.dims).first(sizes.rank() - 1), Pick(lhs.dims, leading), expands)) {
    Fail("the group sizes ", sizes.ToString(), " do not match the dimensions ", ToString(leading), " of ",
         lhs.ToString());
  }
  Dims placement = Join(leading, {-1});
  for (Dims* dims : {&placement, &attr.lhs_batch, &attr.lhs_contracting}) {
    for (int64_t& dim : *dims) ++dim;
  }
  if (!contracts) {
    attr.lhs_contracting.push_back(0);
    attr.rhs_contracting.push_back(rhs_group[0]);
  }
  expand::Graph graph(out);
  const RaggedDot dot{graph.Wrap(op.operands[0]), attr, op.shape().type, ragged[0], placement, contracts};
  const Expr rhs = graph.Wrap(op.operands[1]);
  const Expr counts = Convert(graph.Wrap(op.operands[2]), Type::kS64);
  const Expr ends = CumulativeSum(counts);
  const bool at_once =
      sizes.dims.back() == 0 || IsWithinLimit(Join({sizes.dims.back()}, lhs.dims), kMaxGroupedElements);
  return {
      graph.Use(at_once ? DotOfGroups(dot, counts, ends, rhs) : DotGroupByGroup(dot, counts, ends, rhs, op.shape()))};
}

}  // namespace hlofarm::compiler::text
