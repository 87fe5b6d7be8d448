// Factorisations and solves, written as counted loops. Shapes cannot shrink from trip to trip, so masks pick the part
// that is still being worked on. A small matrix goes column by column. A large one goes block by block, with the same
// loop on a narrow panel and matmuls for the rest.
#include <algorithm>
#include <limits>

#include "compiler/passes/expand/expansions.h"

namespace hlofarm::compiler::expand {
namespace {

constexpr int64_t kRow = 1;
constexpr int64_t kColumn = 2;
constexpr int64_t kBlock = 32;
constexpr int64_t kMaxUnblocked = 2 * kBlock;

Expr RowNumbers(Expr a) { return a.graph().Iota(Type::kS32, {1, a.dim(kRow), 1}, kRow); }
Expr ColumnNumbers(Expr a) { return a.graph().Iota(Type::kS32, {1, 1, a.dim(kColumn)}, kColumn); }
Expr Rows(Expr a, Expr first, int64_t count = 1) { return DynamicSliceInDim(a, kRow, first, count); }
Expr Columns(Expr a, Expr first, int64_t count = 1) { return DynamicSliceInDim(a, kColumn, first, count); }
Expr Transposed(Expr a) { return Transpose(a, {0, kColumn, kRow}); }
Expr Adjoint(Expr a) { return Conjugate(Transposed(a)); }
Expr Sum(Expr a, int64_t dim) { return ReduceInDim(Opcode::kAdd, a, 0, dim); }
Expr MatMul(Expr a, Expr b) { return Dot(a, b, {{0}, {0}, {kColumn}, {kRow}}, a.type()); }

// Cuts the matrix to this size, or fills it with zeros.
Expr Resized(Expr a, int64_t rows, int64_t columns) {
  return Pad(a, 0, {.low = {0, 0, 0}, .high = {0, rows - a.dim(kRow), columns - a.dim(kColumn)}});
}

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

// In each of the three panel loops, the panel's first column meets the diagonal in row `first`.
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

// `order` is [batch, rows, 1].
Expr RowsInOrder(Expr a, Expr order) { return Take(a, kRow, Reshape(order, {a.dim(0), a.dim(kRow)}), {0, kRow}); }

// Returns the first row from k on that has the largest entry.
Expr Pivot(Expr column, Expr k) {
  const Expr row = RowNumbers(column);
  Expr size = IsComplex(column.type()) ? Abs(Real(column)) + Abs(Imag(column)) : Abs(column);
  size = Select((row >= k) & ~IsNan(size), size, 0);
  const Expr is_largest = (row >= k) & Eq(size, ReduceInDim(Opcode::kMaximum, size, 0, kRow));
  return ReduceInDim(Opcode::kMinimum, Select(is_largest, row, column.dim(kRow)), column.dim(kRow), kRow);
}

// Returns the factors, the row swaps, and the order of rows that the swaps add up to.
Exprs LuPanel(Expr panel, Expr first) {
  Graph& graph = panel.graph();
  const int64_t steps = std::min(panel.dim(kRow), panel.dim(kColumn));
  const Exprs start{panel, graph.Splat(Type::kS32, {panel.dim(0), 1, steps}, 0),
                    graph.Iota(Type::kS32, {panel.dim(0), panel.dim(kRow), 1}, kRow)};
  return graph.Loop(steps, start, [&](Expr j, const Exprs& state) -> Exprs {
    const Expr k = first + j;
    const Expr row = RowNumbers(state[0]);
    const Expr column = ColumnNumbers(state[0]);
    const Expr pivot = Pivot(Columns(state[0], j), k);
    const Expr swapped = Select(Eq(row, k), pivot, Select(Eq(row, pivot), k, row));
    const Expr a = RowsInOrder(state[0], swapped);
    const Expr top = Rows(a, k);
    const Expr corner = Columns(top, j);
    const Expr factors = Columns(a, j) / Select(Eq(corner, 0), 1, corner);
    const Expr eliminated = Select(Eq(column, j), factors, a - factors * top);
    return {Select((row > k) & (column >= j), eliminated, a), UpdateInDim(state[1], kColumn, j, pivot),
            RowsInOrder(state[2], swapped)};
  });
}

// Returns R with the reflectors below it, and the taus.
Exprs QrPanel(Expr panel, Expr first) {
  Graph& graph = panel.graph();
  const Type type = panel.type();
  const int64_t steps = std::min(panel.dim(kRow), panel.dim(kColumn));
  return graph.Loop(steps, {panel, graph.Splat(type, {panel.dim(0), 1, steps}, 0)}, [&](Expr j, const Exprs& state) {
    const Expr a = state[0];
    const Expr k = first + j;
    const Expr row = RowNumbers(a);
    const Expr column = ColumnNumbers(a);
    const Expr x = Columns(a, j);
    const Expr alpha = Rows(x, k);
    const Expr largest_below = ReduceInDim(Opcode::kMaximum, Select(row > k, Abs(x), 0), 0, kRow);
    const Expr is_done = Eq(largest_below, 0) & Eq(Imag(alpha), 0);
    // The column is scaled so that its squares neither overflow nor vanish.
    const Expr scale = Max(largest_below, Abs(alpha));
    const Expr scaled = Select(row >= k, Abs(x) / scale, 0);
    const Expr norm = scale * Sqrt(Sum(scaled * scaled, kRow));
    const Expr beta = Select(is_done, alpha, Convert(-CopySign(norm, Real(alpha)), type));
    const Expr tau = Select(is_done, 0, (beta - alpha) / beta);
    const Expr v = Select((row > k) & ~is_done, x / (alpha - beta), Convert(Eq(row, k), type));
    const Expr reflected = a - v * (Conjugate(tau) * Sum(Conjugate(v) * a, kRow));
    const Expr changed = Select(Eq(column, j), Select(row > k, v, beta), reflected);
    return Exprs{Select((row >= k) & (column >= j), changed, a), UpdateInDim(state[1], kColumn, j, tau)};
  });
}

// Applies the panel's reflectors 1 - tau v v^H to `a`, one after the other. How much of each v is taken away depends
// on those applied before it, which makes a triangular system.
Expr Reflect(Expr panel, Expr taus, Expr first, bool last_goes_first, Expr a) {
  const Expr row = RowNumbers(panel);
  const Expr diagonal = ColumnNumbers(panel) + first;
  const Expr v = Select(row > diagonal, panel, Convert(Eq(row, diagonal), panel.type()));
  const Expr weighted = Transposed(taus) * Adjoint(v);
  const Expr overlaps = MatMul(weighted, v);
  const Expr along = MatMul(weighted, a);
  return a - MatMul(v, (last_goes_first ? SolveUpper : SolveLower)(overlaps, along, /*unit_diagonal=*/true));
}

// Zero rows and columns make the diagonal a whole number of blocks, and change neither LU nor QR of the rest.
Expr WithWholeBlocks(Expr a) {
  const int64_t diagonal = RoundUp(std::min(a.dim(kRow), a.dim(kColumn)), kBlock);
  return Resized(a, std::max(a.dim(kRow), diagonal), std::max(a.dim(kColumn), diagonal));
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
  const int64_t steps = std::min(a.dim(kRow), a.dim(kColumn));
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

Exprs Qr(Expr a) {
  Graph& graph = a.graph();
  const int64_t steps = std::min(a.dim(kRow), a.dim(kColumn));
  if (steps <= kMaxUnblocked) return QrPanel(a, graph.Scalar(Type::kS32, 0));
  const Exprs start{WithWholeBlocks(a), graph.Splat(a.type(), {a.dim(0), 1, RoundUp(steps, kBlock)}, 0)};
  const Exprs factored = graph.Loop(CeilDiv(steps, kBlock), start, [&](Expr block, const Exprs& state) -> Exprs {
    const Expr first = block * kBlock;
    const Exprs panel = QrPanel(Columns(state[0], first, kBlock), first);
    const Expr reflected = Reflect(panel[0], Conjugate(panel[1]), first, /*last_goes_first=*/false, state[0]);
    const Expr rest = Select(ColumnNumbers(reflected) >= first + kBlock, reflected, state[0]);
    return {UpdateInDim(rest, kColumn, first, panel[0]), UpdateInDim(state[1], kColumn, first, panel[1])};
  });
  return {Resized(factored[0], a.dim(kRow), a.dim(kColumn)), Resized(factored[1], 1, steps)};
}

Expr HouseholderProduct(Expr reflectors, Expr taus) {
  const Expr on_diagonal = Eq(RowNumbers(reflectors), ColumnNumbers(reflectors));
  const Expr identity = Broadcast(Convert(on_diagonal, reflectors.type()), reflectors.dims(), Sequence(3));
  const int64_t count = taus.dim(kColumn);
  if (count == 0) return identity;
  const int64_t width = count <= kMaxUnblocked ? count : kBlock;
  const int64_t padded = RoundUp(count, width);
  const int64_t rows = reflectors.dim(kRow);
  reflectors = Resized(Resized(reflectors, rows, count), rows, padded);
  taus = Resized(taus, 1, padded);
  return taus.graph().Loop(padded / width, {identity}, [&](Expr block, const Exprs& state) -> Exprs {
    const Expr first = (padded - width) - block * width;
    const Expr panel = Columns(reflectors, first, width);
    return {Reflect(panel, Columns(taus, first, width), first, /*last_goes_first=*/true, state[0])};
  })[0];
}

}  // namespace hlofarm::compiler::expand
