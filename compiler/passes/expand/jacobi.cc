// Expands eigh and svd into Jacobi rotations. In each round every row has one partner, and all pairs rotate at once. In
// a sweep of rounds every row meets every other. The number of sweeps is fixed, so the end tests for convergence.
#include <bit>
#include <cmath>

#include "compiler/passes/expand/matrices.h"

namespace hlofarm::compiler::expand {
namespace {

bool IsDouble(Expr a) { return RealType(a.type()) == Type::kF64; }
double Epsilon(Expr a) { return IsDouble(a) ? 0x1p-52 : 0x1p-23; }
double SmallestNormal(Expr a) { return IsDouble(a) ? 0x1p-1022 : 0x1p-126; }

// A random matrix needs under half as many sweeps. Nested clusters of values converge only linearly, so they set this
// number, and it grows with the digits.
int64_t Sweeps(Expr a) {
  const int64_t halvings = std::bit_width(static_cast<uint64_t>(a.dim(kRow) - 1));
  return IsDouble(a) ? 3 * halvings + 6 : 2 * halvings + 4;
}

// Returns how large an element off the diagonal may be in the end, as a share of the largest value.
double Tolerance(Expr a) { return 8 * Epsilon(a) * std::sqrt(a.dim(kRow)); }

// Returns the largest power of two that an element reaches. Dividing by it is exact, and keeps squares in range. It is
// infinite for a matrix that is not finite.
Expr ScaleOf(Expr a) {
  const Expr largest = Max(Largest(LargerPart(a)), SmallestNormal(a));
  const Type bits = IntegerType(BitWidth(largest.type()), false);
  const Expr exponent_mask = Bitcast(a.graph().Scalar(largest.type(), INFINITY), bits);
  return Bitcast(Bitcast(largest, bits) & exponent_mask, largest.type());
}

// The pairs of one round, as three vectors with an element for each row. A row that sits out is its own partner.
struct Pairs {
  Expr partner;
  Expr first;
  Expr second;
};

// Runs all sweeps on the rows of state[0]. The rows sit round a table with an odd number of seats, and face each other
// across an axis that turns with each round. The row on the axis meets the one without a seat, if there is one.
Exprs ForEachRound(const Exprs& start, const std::function<Exprs(const Pairs&, const Exprs&)>& rotate) {
  Graph& graph = start[0].graph();
  const int64_t size = start[0].dim(kRow);
  const int64_t seats = size % 2 == 1 ? size : size - 1;
  return graph.Loop(size == 1 ? 0 : Sweeps(start[0]) * seats, start, [&](Expr trip, const Exprs& state) {
    const Expr row = graph.Iota(trip.type(), {size}, 0);
    const Expr axis = trip % seats;
    Expr partner = (2 * axis + seats - row) % seats;
    if (seats < size) partner = Select(Eq(row, seats), axis, Select(Eq(row, axis), seats, partner));
    return rotate({partner, Min(row, partner), Max(row, partner)}, state);
  });
}

Expr TakeRows(Expr a, Expr rows) { return Take(a, kRow, rows, {kRow}); }

// Replaces each row x, whose partner is y, by x + (sine y - versine x). Unlike a cosine, 1 - cosine keeps its digits at
// small angles, so the rows do not grow.
struct Rotation {
  Expr operator()(Expr a) const { return a + (sine * TakeRows(a, partner) - ByReal(Opcode::kMultiply, a, versine)); }

  Expr partner;
  Expr sine;
  Expr versine;
};

// Returns the rotations that diagonalize each pair's part of a Hermitian matrix. The columns `diagonal` and `coupling`
// give its diagonal, and for both rows of a pair its element (first, second). A coupling that is only rounding error
// is left alone, because between equal values it would cause a large rotation in every sweep.
Rotation Diagonalizing(const Pairs& pairs, Expr diagonal, Expr coupling) {
  const auto as_column = [&](Expr x) { return Reshape(x, {1, x.dim(0), 1}); };
  const Expr first = TakeRows(diagonal, pairs.first);
  const Expr second = TakeRows(diagonal, pairs.second);
  const Expr squared = SquaredMagnitude(coupling);
  const Expr noise = Max(std::pow(2 * Epsilon(coupling), 2) * Abs(first * second), SmallestNormal(coupling));
  const Expr rotates = as_column(Ne(pairs.first, pairs.second)) & (squared > noise);
  const Expr half_gap = 0.5 * (second - first);
  const Expr divisor = half_gap + CopySign(Sqrt(half_gap * half_gap + squared), half_gap);
  const Expr tangent = Select(rotates, ByReal(Opcode::kDivide, coupling, divisor), 0);
  const Expr secant = Sqrt(1 + SquaredMagnitude(tangent));
  const Expr sine = ByReal(Opcode::kDivide, tangent, secant);
  return {pairs.partner, Select(as_column(Eq(pairs.partner, pairs.second)), -sine, Conjugate(sine)),
          SquaredMagnitude(tangent) / (secant * (1 + secant))};
}

// Returns the places of a vector's elements in ascending order. Counting is cheap beside the sweeps, and needs no loop.
Expr AscendingOrder(Expr values) {
  const Expr own = Transposed(values);
  const Expr own_place = RowNumbers(own);
  const Expr place = ColumnNumbers(values);
  const Expr rank = Sum(Convert((values < own) | (Eq(values, own) & (place < own_place)), Type::kS32), kColumn);
  return Sum(Select(Eq(rank, place), own_place, 0), kRow);
}

// Scales orthogonal columns to length 1, and replaces the last ones if they are zero or only rounding error.
Expr Orthonormalized(Expr a) {
  const Exprs factored = Qr(a);
  const Expr q = HouseholderProduct(factored[0], factored[1]);
  return Select(Real(Diagonal(factored[0])) < 0, -q, q);
}

// Rotates the rows of state[0] until they are orthogonal, and those of any other matrix alike.
Exprs OrthogonalizeRows(const Exprs& start) {
  return ForEachRound(start, [](const Pairs& pairs, const Exprs& state) {
    const Expr r = state[0];
    const Expr overlaps = Sum(r * Conjugate(TakeRows(r, pairs.partner)), kColumn);
    return Each(state, Diagonalizing(pairs, Sum(SquaredMagnitude(r), kColumn), TakeRows(overlaps, pairs.first)));
  });
}

// `norms` is a column.
Expr HasOrthogonalRows(Expr r, Expr norms) {
  const Expr longer = Max(Max(norms, Transposed(norms)), Epsilon(r));
  return All(LargerPart(Select(IsOnDiagonal(r), 0, MatMul(r, Adjoint(r)))) <= Tolerance(r) * Largest(norms) * longer);
}

}  // namespace

// The rotations W make W a W^H diagonal, so the rows of W are the adjoints of the vectors.
Exprs Eigh(const TriangleAttr& attr, Expr a) {
  const int64_t size = a.dim(kRow);
  a = Hermitian(a, attr.lower);
  const Expr scale = ScaleOf(a);
  const Exprs start{ByReal(Opcode::kDivide, a, scale), Identity(a, size, size)};
  const Exprs rotated = ForEachRound(start, [&](const Pairs& pairs, const Exprs& state) -> Exprs {
    const Type index = IndexType(size * size);
    const Expr places = Convert(pairs.first, index) * size + Convert(pairs.second, index);
    const Expr coupling = TakeRows(Reshape(state[0], {a.dim(0), size * size, 1}), places);
    const Rotation rotate = Diagonalizing(pairs, Transposed(Real(Diagonal(state[0]))), coupling);
    // Only one triangle is read, since no rotation could remove a difference that rounding makes between the two.
    return {rotate(Adjoint(rotate(Hermitian(state[0], /*lower=*/false)))), rotate(state[1])};
  });
  const Expr values = Real(Diagonal(rotated[0]));
  const Expr converged =
      All(LargerPart(Select(IsOnDiagonal(a), 0, rotated[0])) <= Tolerance(a) * Largest(Abs(values))) &
      Unary(Opcode::kIsFinite, scale);
  const Expr order = AscendingOrder(values);
  return {NanUnless(converged, Adjoint(RowsInOrder(rotated[1], order))),
          NanUnless(converged, ColumnsInOrder(values, order) * scale)};
}

// With a P = Q R and W R = S X^H, the decomposition is a = (Q W^H) S (P X)^H. The QR makes a tall matrix square, and
// its pivoting makes the sweeps converge much sooner if the values differ widely.
Exprs Svd(const SvdAttr& attr, Expr a) {
  const int64_t rows = a.dim(kRow);
  const int64_t size = a.dim(kColumn);
  const bool has_vectors = attr.vectors != SingularVectors::kNone;
  if (rows < size) {
    const Exprs tall = Svd(attr, Adjoint(a));
    return has_vectors ? Exprs{tall[0], Adjoint(tall[2]), Adjoint(tall[1])} : tall;
  }
  const int64_t u_columns = attr.vectors == SingularVectors::kFull ? rows : size;
  const Expr identity = Identity(a, rows, u_columns);
  if (size == 0) return {Real(Identity(a, 1, 0)), identity, Identity(a, 0, 0)};

  const Expr scale = ScaleOf(a);
  const Exprs factored =
      PivotedQr(ByReal(Opcode::kDivide, a, scale), a.graph().Splat(Type::kS32, {a.dim(0), 1, size}, 0));
  const Expr packed = Resized(factored[0], size, size);
  const Expr r = Select(RowNumbers(packed) <= ColumnNumbers(packed), packed, 0);
  const Exprs rotated = OrthogonalizeRows(has_vectors ? Exprs{r, Identity(a, size, size)} : Exprs{r});
  const Expr norms = Norms(rotated[0], kColumn);
  const Expr converged = HasOrthogonalRows(rotated[0], norms) & Unary(Opcode::kIsFinite, scale);
  const Expr order = AscendingOrder(-Transposed(norms));
  Exprs results{RowsInOrder(norms, order) * scale};
  if (has_vectors) {
    const Expr w = Resized(Adjoint(RowsInOrder(rotated[1], order)), rows, u_columns);
    results.push_back(ApplyReflectors({}, factored[0], factored[2], Select(ColumnNumbers(w) < size, w, identity)));
    const Expr x = Orthonormalized(Adjoint(RowsInOrder(rotated[0], order)));
    results.push_back(Adjoint(RowsInOrder(x, AscendingOrder(factored[1]))));
  }
  return Each(results, [&](Expr x) { return NanUnless(converged, x); });
}

}  // namespace hlofarm::compiler::expand
