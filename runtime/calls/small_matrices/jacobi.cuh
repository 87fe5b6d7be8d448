// The eigh and the svd of small matrices, by Jacobi's method. A sweep is a round-robin tournament of the columns, so
// the rotations of one round are independent. The conventions are those of factorizations.cuh.
#pragma once

#include "runtime/calls/small_matrices/factorizations.cuh"

namespace hlofarm::runtime::small {

// Convergence is quadratic, and seldom takes a third of these.
inline constexpr int kMaxSweeps = 60;

// Values that are this much smaller than the largest are left as they are, or the noise of a singular matrix would be
// rotated until it underflows.
template <typename Real>
__device__ Real Negligible() {
  return Real(Format<Real>::kEpsilon * Format<Real>::kEpsilon);
}

// Two columns that are rotated together.
struct Pair {
  int p;
  int q;
};

__device__ inline int RoundsOf(int columns) { return columns - 1 + columns % 2; }

// Returns one of the columns / 2 pairs of a round.
__device__ inline Pair PairOf(int columns, int round, int index) {
  const int rounds = RoundsOf(columns);
  const int distance = index + columns % 2;
  if (distance == 0) return {round, columns - 1};
  const int up = round + distance < rounds ? round + distance : round + distance - rounds;
  const int down = round >= distance ? round - distance : round - distance + rounds;
  return up < down ? Pair{up, down} : Pair{down, up};
}

// Divides `a` by a power of two that brings its largest part near 1, and returns that. A matrix that is not finite
// becomes all NaN. `spare` is a vector with an entry for each column.
template <typename Team, typename Number>
__device__ RealOf<Number> Normalize(Team& team, Matrix<Number> a, Matrix<Number> spare) {
  using Real = RealOf<Number>;
  for (const int j : team.Outer(0, a.columns)) {
    const Real largest = LargestPart(team, a.Column(j));
    if (team.leads_row()) spare[j] = Number(largest);
  }
  team.Sync();
  const Real scale = ScaleOf(LargestPart(team, spare));
  const Real inverse = Real(1) / scale + scale * Real(0);
  for (const int i : team.Outer(0, a.rows)) {
    for (const int j : team.Inner(0, a.columns)) a(i, j) = a(i, j) * inverse;
  }
  team.Sync();
  return scale;
}

template <typename Team, typename Number, typename Real>
__device__ void Multiply(Team& team, Matrix<Number> a, Real factor) {
  for (const int i : team.Outer(0, a.rows)) {
    for (const int j : team.Inner(0, a.columns)) a(i, j) = a(i, j) * factor;
  }
  team.Sync();
}

// A rotation of two columns. The versine keeps it unitary where a cosine would round to 1.
template <typename Number>
struct Rotation {
  Number sine;
  RealOf<Number> versine;
};

// Returns the rotation that makes [alpha gamma; gamma* beta] diagonal, and sets `shift` to what that moves from alpha
// to beta. One that is still needed in the last sweep is NaN, and so spoils the results.
template <typename Number, typename Real, typename Mask>
__device__ Rotation<Number> FindRotation(Real alpha, Real beta, Number gamma, Mask is_needed, int sweep, Real& shift) {
  const Real scale = ScaleOf(Larger(Abs(beta - alpha), LargerPart(gamma)));
  const Real inverse = Real(1) / scale;
  const Real half = Select(is_needed, (beta - alpha) * inverse / Real(2), Real(1));
  // The rotation's tangent is opposite / adjacent.
  const Number opposite = Select(is_needed, sweep < kMaxSweeps ? gamma * inverse : Nan<Number>(), Constant<Number>(0));
  const Real square = AbsSquared(opposite);
  const Real adjacent = Abs(half) + Sqrt(half * half + square);
  const Real hypotenuse = Sqrt(adjacent * adjacent + square);
  // A whole round waits for this, so all three quotients share one division.
  const Real lengths = hypotenuse + adjacent;
  const Real reciprocal = Real(1) / (hypotenuse * lengths * adjacent);
  shift = Select(is_needed, TimesSignOf(half, square * (hypotenuse * lengths) * reciprocal * scale), Real(0));
  return {opposite * TimesSignOf(half, lengths * adjacent * reciprocal), square * adjacent * reciprocal};
}

// A row of threads calls this together.
template <typename Team, typename Number>
__device__ void RotatePair(const Team& team, Matrix<Number> a, Pair pair, Rotation<Number> rotation) {
  if (!AnyLane(Size(rotation.sine) != RealOf<Number>(0))) return;
  for (const int i : team.Inner(0, a.rows)) {
    const Number x = a(i, pair.p);
    const Number y = a(i, pair.q);
    a(i, pair.p) = x - (x * rotation.versine + Conjugate(rotation.sine) * y);
    a(i, pair.q) = y + (rotation.sine * x - y * rotation.versine);
  }
}

// Applies a round's rotations to the columns of `a`. The two rows of `rotations` are their sines and versines.
template <typename Team, typename Number>
__device__ void Rotate(Team& team, Matrix<Number> a, int round, Matrix<Number> rotations, bool conjugates) {
  for (const int index : team.Outer(0, rotations.columns)) {
    const Number sine = conjugates ? Conjugate(rotations(0, index)) : rotations(0, index);
    RotatePair(team, a, PairOf(a.columns, round, index), Rotation<Number>{sine, RealPart(rotations(1, index))});
  }
  team.Sync();
}

// Sorts the columns of `a` by their last entries. If one of those is NaN it returns NaN, and otherwise 1.
template <Order kOrder, typename Team, typename Number>
__device__ RealOf<Number> SortColumns(Team& team, Matrix<Number> a) {
  using Real = RealOf<Number>;
  for (int k = 0; k + 1 < a.columns; ++k) BringForward<kOrder>(team, a.Transposed(), k, a.rows - 1);
  const Real validity = Real(1) + LargestPart(team, a.Rows(a.rows - 1, 1)) * Real(0);
  team.Sync();
  return validity;
}

// Rotates from both sides until `off_diagonal`, whose diagonal is kept in `values` instead, is negligible. The columns
// of `stack` are its own with the vectors below them.
template <typename Team, typename Number>
__device__ void Diagonalize(Team& team, Matrix<Number> stack, Matrix<Number> values, Matrix<Number> rotations) {
  using Real = RealOf<Number>;
  const int n = stack.columns;
  const Matrix<Number> off_diagonal = stack.Rows(0, n);
  for (int sweep = 0; sweep <= kMaxSweeps; ++sweep) {
    MaskOf<Number> has_rotated{};
    for (int round = 0; round < RoundsOf(n); ++round) {
      for (const int index : team.Share(0, rotations.columns)) {
        const auto [p, q] = PairOf(n, round, index);
        const Real alpha = RealPart(values[p]);
        const Real beta = RealPart(values[q]);
        const Number gamma = off_diagonal(p, q);
        const Real enlarged = LargerPart(gamma) * Real(2 / Format<Real>::kEpsilon);
        const auto is_needed = enlarged * enlarged > Abs(alpha * beta) + Negligible<Real>() * Negligible<Real>();
        Real shift;
        const Rotation<Number> rotation = FindRotation(alpha, beta, gamma, is_needed, sweep, shift);
        rotations(0, index) = rotation.sine;
        rotations(1, index) = Number(rotation.versine);
        values[p] = Number(alpha - shift);
        values[q] = Number(beta + shift);
        off_diagonal(p, q) = off_diagonal(q, p) = Constant<Number>(0);
        has_rotated = has_rotated || is_needed;
      }
      team.Sync();
      Rotate(team, stack, round, rotations, false);
      Rotate(team, off_diagonal.Transposed(), round, rotations, true);
    }
    if (!team.AnyUnfinished(has_rotated)) break;
  }
}

template <typename Team, typename Problem, typename Number = Team::Number>
__device__ void Eigh(Team& team, const Problem& problem) {
  const int n = problem.rows;
  const Matrix<Number> stack = team.Allocate(2 * n + 1, n);
  const Matrix<Number> rotations = team.Allocate(2, n / 2);
  const Matrix<Number> a = stack.Rows(0, n);
  const Matrix<Number> vectors = stack.Rows(n, n);
  const Matrix<Number> values = stack.Rows(2 * n, 1);
  team.Load(0, a);
  const Matrix<Number> given = a.TransposedIf(!problem.lower);
  for (const int i : team.Outer(0, n)) {
    for (const int j : team.Inner(0, n)) {
      vectors(i, j) = Constant<Number>(i == j ? 1 : 0);
      if (j >= i) given(i, j) = j == i ? Number(RealPart(given(i, i))) : Conjugate(given(j, i));
    }
  }
  team.Sync();
  const RealOf<Number> scale = Normalize(team, a, values);
  for (const int i : team.Share(0, n)) {
    values[i] = a(i, i);
    a(i, i) = Constant<Number>(0);
  }
  team.Sync();
  Diagonalize(team, stack.Rows(0, 2 * n), values, rotations);
  const RealOf<Number> validity = SortColumns<Order::kAscending>(team, stack.Rows(n, n + 1));
  Multiply(team, vectors, validity);
  Multiply(team, values, validity * scale);
  team.Store(1, vectors);
  team.Store(2, values, Stored::kRealPart);
}

// Rotates the columns of `stack` until their first `rows` entries are orthogonal, or negligible.
template <typename Team, typename Number>
__device__ void Orthogonalize(Team& team, Matrix<Number> stack, int rows) {
  using Real = RealOf<Number>;
  const Real least_square = Negligible<Real>() * Negligible<Real>();
  // This is the rounding error of a dot of unit vectors.
  const Real tolerance = Real(Format<Real>::kEpsilon) * Sqrt(Real(rows));
  for (int sweep = 0; sweep <= kMaxSweeps; ++sweep) {
    MaskOf<Number> has_rotated{};
    for (int round = 0; round < RoundsOf(stack.columns); ++round) {
      for (const int index : team.Outer(0, stack.columns / 2)) {
        const auto [p, q] = PairOf(stack.columns, round, index);
        Real alpha = Real(0);
        Real beta = Real(0);
        Number gamma = Constant<Number>(0);
        for (const int i : team.Inner(0, rows)) {
          alpha += AbsSquared(stack(i, p));
          beta += AbsSquared(stack(i, q));
          gamma = gamma + Conjugate(stack(i, p)) * stack(i, q);
        }
        alpha = SumAcross(team, alpha);
        beta = SumAcross(team, beta);
        gamma = SumAcross(team, gamma);
        const auto is_needed =
            LargerPart(gamma) > tolerance * Sqrt(alpha) * Sqrt(beta) && alpha > least_square && beta > least_square;
        if (!AnyLane(is_needed)) continue;
        Real shift;
        RotatePair(team, stack, {p, q}, FindRotation(alpha, beta, gamma, is_needed, sweep, shift));
        has_rotated = has_rotated || is_needed;
      }
      team.Sync();
    }
    if (!team.AnyUnfinished(has_rotated)) break;
  }
}

// A wide matrix is handled as its transpose. The rotations V make the columns of a V orthogonal. U is the Q of those,
// so it is unitary whatever the rank.
template <typename Team, typename Problem, typename Number = Team::Number>
__device__ void Svd(Team& team, const Problem& problem) {
  using Real = RealOf<Number>;
  const bool is_wide = problem.rows < problem.columns;
  const int m = is_wide ? problem.columns : problem.rows;
  const int n = is_wide ? problem.rows : problem.columns;
  const int rotated_rows = problem.left_vectors ? m + n : m;
  const Matrix<Number> whole = team.AllocateColumnMajor(rotated_rows + 1, problem.full_vectors ? m : n);
  const Matrix<Number> taus = team.Allocate(1, n);
  const Matrix<Number> stack = whole.FirstColumns(n);
  const Matrix<Number> a = stack.Rows(0, m);
  const Matrix<Number> v = stack.Rows(m, rotated_rows - m);
  const Matrix<Number> values = stack.Rows(rotated_rows, 1);
  team.Load(0, a.TransposedIf(is_wide));
  for (const int i : team.Outer(0, v.rows)) {
    for (const int j : team.Inner(0, n)) v(i, j) = Constant<Number>(i == j ? 1 : 0);
  }
  const Real scale = Normalize(team, a, values);
  Orthogonalize(team, stack.Rows(0, rotated_rows), m);
  for (const int j : team.Outer(0, n)) {
    const Real unit = ScaleOf(LargestPart(team, a.Column(j)));
    const Real length = unit * ScaledNorm(team, a.Column(j), Real(1) / unit);
    if (team.leads_row()) values[j] = Number(length);
  }
  team.Sync();
  const Real validity = SortColumns<Order::kDescendingSize>(team, stack);
  Multiply(team, values, validity * scale);
  team.Store(1, values, Stored::kRealPart);
  if (!problem.left_vectors) return;

  FindReflectors(team, a, taus);
  for (const int i : team.Outer(0, n)) {
    for (const int j : team.Inner(0, n)) v(i, j) = Conjugate(v(i, j)) * TimesSignOf(RealPart(a(j, j)), validity);
  }
  team.Sync();
  const Matrix<Number> u = whole.Rows(0, m);
  MultiplyReflectors(team, u, taus);
  Multiply(team, u, validity);
  team.Store(2, is_wide ? v : u);
  team.Store(3, (is_wide ? u : v).Transposed());
}

}  // namespace hlofarm::runtime::small
