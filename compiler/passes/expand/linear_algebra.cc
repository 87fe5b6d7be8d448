// Cholesky, LU and solves, written as counted loops. Shapes cannot shrink from trip to trip, so masks pick the part
// that is still being worked on. A small matrix goes column by column. A large one goes block by block, with the same
// loop on a narrow panel and matmuls for the rest.
#include <limits>

#include "compiler/passes/expand/matrices.h"

namespace hlofarm::compiler::expand {
namespace {

Expr ExtendedByIdentity(Expr a, int64_t size) {
  if (size == a.dim(kRow)) return a;
  const Expr extended = Resized(a, size, size);
  const Expr row = RowNumbers(extended);
  return Select(Eq(row, ColumnNumbers(extended)) & (row >= a.dim(kRow)), 1, extended);
}

// Solves a x = b, reading only the lower triangle of a.
Expr SolveLower(Expr a, Expr b, bool unit_diagonal) {
  Graph& graph = a.graph();
  const int64_t size = a.dim(kRow);
  if (size <= kMaxUnblocked) {
    return graph.Loop(size, {b}, [&](Expr i, const Exprs& state) -> Exprs {
      const Expr x = state[0];
      const Expr row = Rows(a, i);
      const Expr rest = Rows(x, i) - Sum(Select(RowNumbers(x) < i, Transposed(row) * x, 0), kRow);
      return {UpdateInDim(x, kRow, i, unit_diagonal ? rest : rest / Columns(row, i))};
    })[0];
  }
  const int64_t padded = RoundUp(size, kBlock);
  a = ExtendedByIdentity(a, padded);
  b = Resized(b, padded, b.dim(kColumn));
  const Expr solution = graph.Loop(padded / kBlock, {FullLike(b, 0)}, [&](Expr block, const Exprs& state) -> Exprs {
    const Expr first = block * kBlock;
    const Expr rows = Rows(a, first, kBlock);
    const Expr known = MatMul(Select(ColumnNumbers(rows) < first, rows, 0), state[0]);
    const Expr solved = SolveLower(Columns(rows, first, kBlock), Rows(b, first, kBlock) - known, unit_diagonal);
    return {UpdateInDim(state[0], kRow, first, solved)};
  })[0];
  return Resized(solution, size, b.dim(kColumn));
}

Expr SolveUpper(Expr a, Expr b, bool unit_diagonal) {
  return Reverse(SolveLower(Reverse(a, {kRow, kColumn}), Reverse(b, {kRow}), unit_diagonal), {kRow});
}

// In each panel loop, the panel's first column meets the diagonal in row `first`.
Expr CholeskyPanel(Expr panel, Expr first) {
  return panel.graph().Loop(panel.dim(kColumn), {panel}, [&](Expr j, const Exprs& state) -> Exprs {
    const Expr a = state[0];
    const Expr k = first + j;
    const Expr rest = Columns(a, j) - Sum(Select(ColumnNumbers(a) < j, a * Conjugate(Rows(a, k)), 0), kColumn);
    const Expr root = Convert(Sqrt(Real(Rows(rest, k))), a.type());
    const Expr row = RowNumbers(a);
    return {UpdateInDim(a, kColumn, j, Select(row > k, rest / root, Select(Eq(row, k), root, 0)))};
  })[0];
}

Expr LowerCholesky(Expr a) {
  Graph& graph = a.graph();
  const int64_t size = a.dim(kRow);
  if (size <= kMaxUnblocked) return CholeskyPanel(a, graph.Scalar(Type::kS32, 0));
  a = ExtendedByIdentity(a, RoundUp(size, kBlock));
  const Expr factor = graph.Loop(a.dim(kRow) / kBlock, {FullLike(a, 0)}, [&](Expr block, const Exprs& state) -> Exprs {
    const Expr first = block * kBlock;
    const Expr panel = Columns(a, first, kBlock) - MatMul(state[0], Adjoint(Rows(state[0], first, kBlock)));
    return {UpdateInDim(state[0], kColumn, first, CholeskyPanel(panel, first))};
  })[0];
  return Resized(factor, size, size);
}

// Returns the factors, the row swaps, and the order of rows that the swaps add up to.
Exprs LuPanel(Expr panel, Expr first) {
  Graph& graph = panel.graph();
  const int64_t steps = DiagonalSize(panel);
  const Exprs start{panel, graph.Splat(Type::kS32, {panel.dim(0), 1, steps}, 0),
                    graph.Iota(Type::kS32, {panel.dim(0), panel.dim(kRow), 1}, kRow)};
  return graph.Loop(steps, start, [&](Expr j, const Exprs& state) -> Exprs {
    const Expr k = first + j;
    const Expr row = RowNumbers(state[0]);
    const Expr column = ColumnNumbers(state[0]);
    const Expr pivot = Pivot(Columns(state[0], j), k);
    const Expr swapped = Exchanged(row, k, pivot);
    const Expr a = RowsInOrder(state[0], swapped);
    const Expr top = Rows(a, k);
    const Expr corner = Columns(top, j);
    const Expr factors = Columns(a, j) / Select(Eq(corner, 0), 1, corner);
    const Expr eliminated = Select(Eq(column, j), factors, a - factors * top);
    return {Select((row > k) & (column >= j), eliminated, a), UpdateInDim(state[1], kColumn, j, pivot),
            RowsInOrder(state[2], swapped)};
  });
}

}  // namespace

Expr TriangularSolve(const TriangularSolveAttr& attr, Expr a, Expr b) {
  // x op(a) = b is solved as op(a)^T x^T = b^T.
  const bool transposed = (attr.transpose_a != Transposition::kNone) == attr.left_side;
  if (attr.transpose_a == Transposition::kAdjoint) a = Conjugate(a);
  if (transposed) a = Transposed(a);
  if (!attr.left_side) b = Transposed(b);
  const Expr x = (attr.lower != transposed ? SolveLower : SolveUpper)(a, b, attr.unit_diagonal);
  return attr.left_side ? x : Transposed(x);
}

Expr Cholesky(const CholeskyAttr& attr, Expr a) {
  Expr factor = LowerCholesky(attr.lower ? a : Transposed(a));
  // A failure at any step reaches the last corner.
  const int64_t last = a.dim(kRow) - 1;
  const Expr is_positive = Real(Slice(factor, {0, last, last}, {a.dim(0), 1, 1})) > 0;
  factor = Select(is_positive, factor, std::numeric_limits<double>::quiet_NaN());
  factor = Select(RowNumbers(a) >= ColumnNumbers(a), factor, 0);
  return attr.lower ? factor : Transposed(factor);
}

Exprs Lu(Expr a) {
  Graph& graph = a.graph();
  const int64_t steps = DiagonalSize(a);
  if (steps <= kMaxUnblocked) {
    const Exprs factored = LuPanel(a, graph.Scalar(Type::kS32, 0));
    return {factored[0], factored[1]};
  }
  const Exprs start{WithWholeBlocks(a), graph.Splat(Type::kS32, {a.dim(0), 1, RoundUp(steps, kBlock)}, 0)};
  const Exprs factored = graph.Loop(CeilDiv(steps, kBlock), start, [&](Expr block, const Exprs& state) -> Exprs {
    const Expr first = block * kBlock;
    const Exprs panel = LuPanel(Columns(state[0], first, kBlock), first);
    const Expr swapped = UpdateInDim(RowsInOrder(state[0], panel[2]), kColumn, first, panel[0]);
    const Expr is_right = ColumnNumbers(swapped) >= first + kBlock;
    const Expr is_below = RowNumbers(swapped) >= first + kBlock;
    const Expr rows = Rows(swapped, first, kBlock);
    const Expr upper = Select(is_right, SolveLower(Rows(panel[0], first, kBlock), rows, /*unit_diagonal=*/true), rows);
    const Expr eliminated = Select(is_right & is_below, swapped - MatMul(panel[0], upper), swapped);
    return {UpdateInDim(eliminated, kRow, first, upper), UpdateInDim(state[1], kColumn, first, panel[1])};
  });
  return {Resized(factored[0], a.dim(kRow), a.dim(kColumn)), Resized(factored[1], 1, steps)};
}

// A row of the system is kept as its three elements followed by its right-hand sides. The first loop eliminates below
// the diagonal, where a swap of rows fills a second superdiagonal, and the second substitutes from the last row up.
Expr TridiagonalSolve(Expr below, Expr diagonal, Expr above, Expr b) {
  Graph& graph = b.graph();
  constexpr int64_t kBand = 3;
  const int64_t size = b.dim(kRow);
  const auto sides = [&](Expr row) { return SliceInDim(row, kColumn, kBand, b.dim(kColumn)); };
  const auto element = [](Expr row, int64_t place) { return SliceInDim(row, kColumn, place, 1); };
  const auto without_first = [&](Expr row) {
    return Concatenate({PadInDim(SliceInDim(row, kColumn, 1, kBand - 1), 0, kColumn, 0, 1), sides(row)}, kColumn);
  };
  above = Select(ColumnNumbers(above) < size - 1, above, 0);
  const Expr system = Concatenate({Transposed(below), Transposed(diagonal), Transposed(above), b}, kColumn);
  const Expr following = PadInDim(system, 0, kRow, -1, 1);
  const Exprs start{FullLike(system, 0), without_first(SliceInDim(system, kRow, 0, 1))};
  const Expr upper = graph.Loop(size, start, [&](Expr i, const Exprs& state) -> Exprs {
    const Expr next = Rows(following, i);
    const Expr swaps = PivotSize(element(next, 0)) > PivotSize(element(state[1], 0));
    const Expr pivot = Select(swaps, next, state[1]);
    const Expr other = Select(swaps, state[1], next);
    return {UpdateInDim(state[0], kRow, i, pivot),
            without_first(other - element(other, 0) / element(pivot, 0) * pivot)};
  })[0];
  const Expr zeros = FullLike(sides(start[1]), 0);
  const Expr x = graph.Loop(size, {FullLike(b, 0), zeros, zeros}, [&](Expr trip, const Exprs& state) -> Exprs {
    const Expr i = (size - 1) - trip;
    const Expr row = Rows(upper, i);
    const Expr solved = (sides(row) - element(row, 1) * state[1] - element(row, 2) * state[2]) / element(row, 0);
    return {UpdateInDim(state[0], kRow, i, solved), solved, state[1]};
  })[0];
  return NanUnless(All(Ne(element(upper, 0), 0)), x);
}

}  // namespace hlofarm::compiler::expand
