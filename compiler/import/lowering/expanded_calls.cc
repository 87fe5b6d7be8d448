// Custom calls that have no op of their own, and become plain ops. Each checks its operands first, because nothing
// verifies a loop's body as it is built.
#include <algorithm>
#include <bit>

#include "compiler/import/lowering/cumulative_sum.h"
#include "compiler/import/lowering/custom_calls.h"
#include "compiler/ir/shape_rules.h"
#include "compiler/passes/expand/expr.h"

namespace hlofarm::compiler::text {
namespace {

using enum Opcode;
using expand::Expr;
using expand::Exprs;

[[noreturn]] void FailOnOperands(const Op& op, std::string_view expected) {
  Fail("expected ", expected, ", not ",
       ToString(ListOf<std::vector<Shape>>(op.operands, [&](Value x) { return op.out.shape(x); })));
}

Exprs RowMajorOperands(Op& op, expand::Graph& graph, size_t count) {
  op.Takes(count);
  RequireLayout(op, Layout::kRowMajor);
  return graph.Wrap(op.operands);
}

// Returns the dot of two batches of matrices along the same one of their last two dimensions.
DotAttr MatrixDot(int64_t rank, int64_t contracted) {
  return {Sequence(rank - 2), Sequence(rank - 2), {contracted}, {contracted}};
}

// Multiplies each block along the last dimension of x by its scale.
Expr Dequantized(const Op& op, Expr x, Expr scales) {
  const int last = x.rank() - 1;
  const int64_t blocks = x.rank() >= 2 && scales.rank() == x.rank() && IsFloat(scales.type()) ? scales.dim(last) : 0;
  if (blocks == 0 || x.dim(last) % blocks != 0 || scales.dims() != WithDim(x.dims(), last, blocks)) {
    FailOnOperands(op, "two batches of matrices, and a scale for each block of their rows");
  }
  const Dims blocked = Join(scales.dims(), {x.dim(last) / blocks});
  const Expr spread = Reshape(Broadcast(Widened(scales), blocked, Sequence(x.rank())), x.dims());
  return Convert(Convert(x, spread.type()) * spread, op.shape().type);
}

// Adds each row of `updates` to the row of a zero array that `rows` names, if there is such a row.
Expr SumByRow(const Shape& shape, Expr rows, Expr updates) {
  expand::Graph& graph = rows.graph();
  const IndexingAttr attr{.window_dims = Sequence(shape.rank() - 1, 1), .collapsed_dims = {0}, .index_map = {0}};
  const Exprs operands{graph.Splat(shape.type, shape.dims, 0), Reshape(rows, {rows.dim(0), 1}), updates};
  return graph.Wrap(graph.builder().Add(kScatter, shape, graph.Use(operands), attr, {BinaryBody(kAdd, shape.type)}));
}

// Returns the order of `rows` after each row k in turn is exchanged with swaps[b, k], if there is such a row. To keep
// the loop short, it follows every row back through each block of swaps at once, and a tree then joins the blocks.
Expr OrderAfterSwaps(Expr swaps, int64_t rows) {
  constexpr int64_t kSwapsInBlock = 32;
  constexpr int64_t kMaxBlocks = 256;
  expand::Graph& graph = swaps.graph();
  const int64_t batch = swaps.dim(0);
  const auto blocks =
      static_cast<int64_t>(std::bit_ceil<uint64_t>(std::min(CeilDiv(swaps.dim(1), kSwapsInBlock), kMaxBlocks)));
  const int64_t length = CeilDiv(swaps.dim(1), blocks);
  swaps = Reshape(PadInDim(swaps, -1, 1, 0, blocks * length - swaps.dim(1)), {batch, blocks, length});
  const Expr identity = graph.Iota(Type::kS32, {batch, blocks, rows}, 2);
  Expr orders = graph.Loop(length, {identity}, [&](Expr trip, const Exprs& state) -> Exprs {
    const Expr step = (length - 1) - trip;
    const Expr row = graph.Iota(Type::kS32, {1, blocks, 1}, 1) * length + step;
    const Expr partner = DynamicSliceInDim(swaps, 2, step, 1);
    const Expr swapped = Select(Eq(state[0], row), partner, Select(Eq(state[0], partner), row, state[0]));
    return {Select((partner >= 0) & (partner < rows), swapped, state[0])};
  })[0];
  for (int64_t pairs = blocks / 2; pairs > 0; pairs /= 2) {
    const auto of_each_pair = [&](int64_t which) {
      return Slice(orders, {0, which, 0}, {batch, pairs, rows}, {1, 2, 1});
    };
    orders = Take(of_each_pair(0), 2, of_each_pair(1), {0, 1, 2});
  }
  return orders;
}

}  // namespace

Values LowerPivotsToPermutation(Op& op) {
  op.Takes(1);
  const Shape pivots = op.out.shape(op.operands[0]);
  const Dims& swaps = pivots.dims;
  const Dims& order = op.shape().dims;
  if (pivots.type != Type::kS32 || op.shape().type != Type::kS32 || swaps.empty() || swaps.size() != order.size() ||
      !std::equal(swaps.begin(), swaps.end() - 1, order.begin()) || swaps.back() > order.back() ||
      order.back() > INT32_MAX) {
    Fail("the pivots ", pivots.ToString(), " do not suit the permutation ", op.shape().ToString());
  }
  if (pivots.Count() == 0) return {op.out.Iota(op.shape(), op.shape().rank() - 1)};
  expand::Graph graph(op.out);
  const Expr in_rows = Reshape(graph.Wrap(op.operands[0]), {pivots.Count() / swaps.back(), swaps.back()});
  return {graph.Use(Reshape(OrderAfterSwaps(in_rows, order.back()), order))};
}

Values LowerBlockScaledDot(Op& op) {
  expand::Graph graph(op.out);
  const Exprs in = RowMajorOperands(op, graph, 4);
  const Values sides = graph.Use(Exprs{Dequantized(op, in[0], in[2]), Dequantized(op, in[1], in[3])});
  const int rank = in[0].rank();
  if (in[1].rank() != rank) FailOnOperands(op, "operands of one rank");
  return {op.out.Dot(sides[0], sides[1], MatrixDot(rank, rank - 1), op.shape().type)};
}

// Gives the upper factor of R^T R + w w^T. Each row of R takes one element of w, by a Givens rotation.
Values LowerCholeskyUpdate(Op& op) {
  expand::Graph graph(op.out);
  const Exprs in = RowMajorOperands(op, graph, 2);
  const int64_t size = in[1].shape().Count();
  const Type type = in[1].type();
  if (!IsFloat(type) || in[1].rank() != 1 || in[0].shape() != Shape{type, {size, size}}) {
    FailOnOperands(op, "a square matrix and a vector of real floats");
  }
  const Exprs updated = graph.Loop(size, {in[0], Reshape(in[1], {1, size})}, [&](Expr k, const Exprs& state) -> Exprs {
    const Expr row = DynamicSliceInDim(state[0], 0, k, 1);
    const Expr w = state[1];
    const Expr corner = DynamicSliceInDim(row, 1, k, 1);
    const Expr taken = DynamicSliceInDim(w, 1, k, 1);
    const Expr scale = Max(Abs(corner), Abs(taken));
    const Expr x = corner / scale;
    const Expr y = taken / scale;
    const Expr length = Sqrt(x * x + y * y);
    const Expr rotates = Ne(taken, 0) & (graph.Iota(k.type(), {1, size}, 1) >= k);
    return {UpdateInDim(state[0], 0, k, Select(rotates, (x / length) * row + (y / length) * w, row)),
            Select(rotates, (x / length) * w - (y / length) * row, w)};
  });
  return graph.Use(Exprs{updated[0], Reshape(updated[1], {size})});
}

// The operands are the stored elements, the start of each row among them, their columns, and the dense side.
Values LowerCsrProduct(Op& op) {
  expand::Graph graph(op.out);
  const Exprs in = RowMajorOperands(op, graph, 4);
  const Expr elements = in[0];
  const Expr starts = in[1];
  const Expr dense = in[3];
  const Shape& result = op.shape();
  if (elements.rank() != 1 || in[2].dims() != elements.dims() || dense.rank() == 0 || starts.rank() != 1 ||
      result.dims != WithDim(dense.dims(), 0, starts.dim(0) - 1)) {
    FailOnOperands(op, "a matrix in CSR form and a dense array");
  }
  const int64_t count = elements.dim(0);
  if (count == 0 || dense.shape().Count() == 0) return {op.out.Zeros(result)};
  // An element's row is the last that starts at or before it. Padding lies past the last row, so it is dropped.
  const Shape counts{expand::IndexType(starts.dim(0)), {count}};
  const Expr rows = CumulativeSum(SumByRow(counts, starts, graph.Splat(counts.type, starts.dims(), 1))) - 1;
  const Expr picked = Take(dense, 0, in[2], {0});
  return {graph.Use(SumByRow(result, rows, Broadcast(elements, picked.dims(), {0}) * picked))};
}

// Gives alpha a a^T + beta c in the lower triangle, and c in the rest. As in BLAS, a beta of zero hides any NaN in c.
Values LowerSymmetricProduct(Op& op) {
  expand::Graph graph(op.out);
  const Exprs in = RowMajorOperands(op, graph, 4);
  const Expr a = in[0];
  const Expr c = in[1];
  const Expr beta = in[3];
  const int rank = a.rank();
  if (rank < 2 || in[2].rank() != 0 || beta.rank() != 0) FailOnOperands(op, "two batches of matrices and two scalars");
  const Expr product = Dot(a, a, MatrixDot(rank, rank - (op.attributes.Get({"transpose"}).Bool() ? 2 : 1)), a.type());
  if (product.shape() != c.shape()) FailOnOperands(op, Cat("a second operand of ", product.shape().ToString()));
  const Expr is_lower = graph.Iota(Type::kS32, c.dims(), rank - 2) >= graph.Iota(Type::kS32, c.dims(), rank - 1);
  return {graph.Use(Select(is_lower, in[2] * product + Select(Eq(beta, 0), 0, beta * c), c))};
}

}  // namespace hlofarm::compiler::text
