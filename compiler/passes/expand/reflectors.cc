// The ops that are made of Householder reflectors 1 - tau v v^H, as counted loops with masks. A large QR goes block by
// block, and stored reflectors are always applied a block at a time.
#include <limits>

#include "compiler/passes/expand/matrices.h"

namespace hlofarm::compiler::expand {
namespace {

// A matrix in which one more column has been eliminated, and the reflector that did it. Its v is a column.
struct Elimination {
  Expr a;
  Expr v;
  Expr tau;
};

// Reflects column j from row k down, and the columns after it alike, and stores the reflector in its place.
Elimination EliminateColumn(Expr a, Expr j, Expr k) {
  const Type type = a.type();
  const Expr row = RowNumbers(a);
  const Expr column = ColumnNumbers(a);
  const Expr x = Select(row >= k, Columns(a, j), 0);
  const Expr top = Rows(x, k);
  const Expr largest_below = Largest(Select(row > k, LargerPart(x), 0));
  const Expr is_done = Eq(largest_below, 0) & Eq(Imag(top), 0);
  // The column is scaled so that its squares neither overflow nor vanish, and so that denormals lose no digits.
  const Expr scale = Max(largest_below, LargerPart(top));
  const Expr scaled = ByReal(Opcode::kDivide, x, scale);
  const Expr alpha = ByReal(Opcode::kDivide, top, scale);
  const Expr beta = -CopySign(Sqrt(Sum(SquaredMagnitude(scaled), kRow)), Real(alpha));
  const Expr gap = alpha - Convert(beta, type);
  const Expr tau = Select(is_done, 0, ByReal(Opcode::kDivide, -gap, beta));
  const Expr v = Select((row > k) & ~is_done, scaled / gap, Convert(Eq(row, k), type));
  const Expr reflected = a - v * (Conjugate(tau) * Sum(Conjugate(v) * a, kRow));
  const Expr stored = Select(row > k, v, Select(is_done, top, Convert(beta * scale, type)));
  return {Select((row >= k) & (column >= j), Select(Eq(column, j), stored, reflected), a), v, tau};
}

Expr ZeroTaus(Expr a, int64_t count) { return a.graph().Splat(a.type(), {a.dim(0), 1, count}, 0); }

// Returns R with the reflectors below it, and the taus. The panel's first column meets the diagonal in row `first`.
Exprs QrPanel(Expr panel, Expr first) {
  const int64_t steps = DiagonalSize(panel);
  return panel.graph().Loop(steps, {panel, ZeroTaus(panel, steps)}, [&](Expr j, const Exprs& state) -> Exprs {
    const Elimination step = EliminateColumn(state[0], j, first + j);
    return {step.a, UpdateInDim(state[1], kColumn, j, step.tau)};
  });
}

// Applies the panel's reflectors to `a`, one after the other. How much of each v is taken away depends on those applied
// before it, which makes a triangular system.
Expr Reflect(Expr panel, Expr taus, Expr first, bool last_goes_first, Expr a) {
  const Expr row = RowNumbers(panel);
  const Expr diagonal = ColumnNumbers(panel) + first;
  const Expr v = Select(row > diagonal, panel, Convert(Eq(row, diagonal), panel.type()));
  const Expr weighted = Transposed(taus) * Adjoint(v);
  const Expr overlaps = MatMul(weighted, v);
  const TriangularSolveAttr system{.left_side = true, .lower = !last_goes_first, .unit_diagonal = true};
  return a - MatMul(v, TriangularSolve(system, overlaps, MatMul(weighted, a)));
}

}  // namespace

Exprs Qr(Expr a) {
  Graph& graph = a.graph();
  const int64_t steps = DiagonalSize(a);
  if (steps <= kMaxUnblocked) return QrPanel(a, graph.Scalar(Type::kS32, 0));
  const Exprs start{WithWholeBlocks(a), ZeroTaus(a, RoundUp(steps, kBlock))};
  const Exprs factored = graph.Loop(CeilDiv(steps, kBlock), start, [&](Expr block, const Exprs& state) -> Exprs {
    const Expr first = block * kBlock;
    const Exprs panel = QrPanel(Columns(state[0], first, kBlock), first);
    const Expr reflected = Reflect(panel[0], Conjugate(panel[1]), first, /*last_goes_first=*/false, state[0]);
    const Expr rest = Select(ColumnNumbers(reflected) >= first + kBlock, reflected, state[0]);
    return {UpdateInDim(rest, kColumn, first, panel[0]), UpdateInDim(state[1], kColumn, first, panel[1])};
  });
  return {Resized(factored[0], a.dim(kRow), a.dim(kColumn)), Resized(factored[1], 1, steps)};
}

Exprs PivotedQr(Expr a, Expr leads) {
  Graph& graph = a.graph();
  const Exprs start{a, graph.Iota(Type::kS32, leads.dims(), kColumn), ZeroTaus(a, DiagonalSize(a))};
  const Exprs factored = graph.Loop(DiagonalSize(a), start, [&](Expr k, const Exprs& state) -> Exprs {
    const Expr norms = Norms(Select(RowNumbers(a) >= k, state[0], 0), kRow);
    const Expr merits = Select(Ne(ColumnsInOrder(leads, state[1]), 0), std::numeric_limits<double>::infinity(), norms);
    const Expr swapped = Exchanged(ColumnNumbers(a), k, Pivot(Transposed(merits), k));
    const Elimination step = EliminateColumn(ColumnsInOrder(state[0], swapped), k, k);
    return {step.a, ColumnsInOrder(state[1], swapped), UpdateInDim(state[2], kColumn, k, step.tau)};
  });
  return {factored[0], factored[1] + 1, factored[2]};
}

Expr ApplyReflectors(const ReflectorsAttr& attr, Expr reflectors, Expr taus, Expr c) {
  if (!attr.left_side) return Adjoint(ApplyReflectors({.adjoint = !attr.adjoint}, reflectors, taus, Adjoint(c)));
  const int64_t count = taus.dim(kColumn);
  if (count == 0) return c;
  const int64_t width = count <= kMaxUnblocked ? count : kBlock;
  const int64_t padded = RoundUp(count, width);
  const int64_t rows = reflectors.dim(kRow);
  reflectors = Resized(Resized(reflectors, rows, count), rows, padded);
  taus = Resized(attr.adjoint ? Conjugate(taus) : taus, 1, padded);
  return taus.graph().Loop(padded / width, {c}, [&](Expr block, const Exprs& state) -> Exprs {
    const Expr first = attr.adjoint ? block * width : (padded - width) - block * width;
    const Expr panel = Columns(reflectors, first, width);
    return {Reflect(panel, Columns(taus, first, width), first, /*last_goes_first=*/!attr.adjoint, state[0])};
  })[0];
}

Expr HouseholderProduct(Expr reflectors, Expr taus) {
  return ApplyReflectors({}, reflectors, taus, Identity(reflectors, reflectors.dim(kRow), reflectors.dim(kColumn)));
}

Exprs Hessenberg(Expr a) {
  const int64_t steps = a.dim(kRow) - 1;
  return a.graph().Loop(steps, {a, ZeroTaus(a, steps)}, [&](Expr j, const Exprs& state) -> Exprs {
    const auto [left, v, tau] = EliminateColumn(state[0], j, j + 1);
    const Expr both = left - (tau * Sum(left * Transposed(v), kColumn)) * Adjoint(v);
    return {Select(ColumnNumbers(a) > j, both, left), UpdateInDim(state[1], kColumn, j, tau)};
  });
}

// The Hessenberg form of a Hermitian matrix is tridiagonal. The upper triangle is reduced from its last column, so it
// is the lower triangle of the reversed matrix.
Exprs Tridiagonal(const TriangleAttr& attr, Expr a) {
  const auto reversed = [](Expr x) { return Reverse(x, {kRow, kColumn}); };
  if (!attr.lower) return Each(Tridiagonal({.lower = true}, reversed(a)), reversed);
  const Exprs reduced = Hessenberg(Hermitian(a, /*lower=*/true));
  const Expr t = reduced[0];
  return {Select(RowNumbers(a) >= ColumnNumbers(a), Hermitian(t, /*lower=*/true), a), Real(Diagonal(t)),
          Real(Diagonal(t, 1)), reduced[1]};
}

}  // namespace hlofarm::compiler::expand
