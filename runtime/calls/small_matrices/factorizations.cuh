// Factorizations and solves of small matrices, with LAPACK's choices of sign and pivot. A function that takes a
// `problem`, which has the fields of a MatrixProblem, is the whole routine of its name. WorkspaceNumbers must count
// what it allocates. Every function that takes a team leaves it in sync.
#pragma once

#include "runtime/calls/small_matrices/team.cuh"

namespace hlofarm::runtime::small {

// An LU applies this many columns to the rest of its matrix at once, so that it passes over that less often.
inline constexpr int kPanelColumns = 16;

// A row of threads calls each of these two together.
template <typename Team, typename Number>
__device__ RealOf<Number> LargestPart(const Team& team, Matrix<Number> vector) {
  auto largest = RealOf<Number>(0);
  for (const int i : team.Inner(0, vector.columns)) largest = Larger(largest, LargerPart(vector[i]));
  for (int bit = 1; bit < Team::kRowThreads; bit *= 2) largest = Larger(largest, team.FromPartner(largest, bit));
  return largest;
}

// Returns the length of the vector times `factor`.
template <typename Team, typename Number, typename Real>
__device__ Real ScaledNorm(const Team& team, Matrix<Number> vector, Real factor) {
  Real sum = Real(0);
  for (const int i : team.Inner(0, vector.columns)) sum += AbsSquared(vector[i] * factor);
  return Sqrt(SumAcross(team, sum));
}

// The order in which pivots and values are taken.
enum class Order { kDescendingSize, kAscending };

// Returns the place of the entry that comes first, among those from k on. Of equal ones it is the earliest.
template <Order kOrder, typename Team, typename Number>
__device__ RealOf<Number> FindFirst(const Team& team, Matrix<Number> vector, int k) {
  using Real = RealOf<Number>;
  Real chosen = Real(k);
  Real best = kOrder == Order::kAscending ? -RealPart(vector[k]) : Size(vector[k]);
  for (const int i : team.Inner(k + 1, vector.columns)) {
    const Real key = kOrder == Order::kAscending ? -RealPart(vector[i]) : Size(vector[i]);
    chosen = Select(key > best, Real(i), chosen);
    best = Select(key > best, key, best);
  }
  for (int bit = 1; bit < Team::kRowThreads; bit *= 2) {
    const Real key = team.FromPartner(best, bit);
    const Real place = team.FromPartner(chosen, bit);
    chosen = Select(key > best || (key == best && place < chosen), place, chosen);
    best = Select(key > best, key, best);
  }
  return chosen;
}

// Swaps row k with the row from k on whose entry in `column` comes first, and returns that row's number.
template <Order kOrder, typename Team, typename Number>
__device__ RealOf<Number> BringForward(Team& team, Matrix<Number> a, int k, int column) {
  using Real = RealOf<Number>;
  const Real chosen = FindFirst<kOrder>(team, a.Column(column), k);
  team.Sync();
  // Each lane of a vector may have chosen another row.
  Steps<1> candidates{k + 1, a.rows};
  if constexpr (!kHasLanes<Real>) candidates = {static_cast<int>(chosen), static_cast<int>(chosen) + 1};
  for (const int i : candidates) {
    const auto swaps = chosen == Real(i);
    if (!AnyLane(swaps)) continue;
    for (const int j : team.Share(0, a.columns)) {
      const Number upper = a(k, j);
      a(k, j) = Select(swaps, a(i, j), upper);
      a(i, j) = Select(swaps, upper, a(i, j));
    }
  }
  team.Sync();
  return chosen;
}

// Subtracts multiples of row k of `b` from the rows below it, from the column `first` on. Column k of `a` has the
// factors.
template <typename Team, typename Number>
__device__ void Eliminate(Team& team, Matrix<Number> a, int k, Matrix<Number> b, int first) {
  for (const int i : team.Outer(k + 1, b.rows)) {
    const Number factor = a(i, k);
    for (const int j : team.Inner(first, b.columns)) b(i, j) = b(i, j) - factor * b(k, j);
  }
  team.Sync();
}

// Multiplies the columns after k by 1 - tau v v^H, where v is 1 followed by what lies below (k, k).
template <typename Team, typename Number>
__device__ void Reflect(Team& team, Matrix<Number> a, int k, Number tau) {
  for (const int j : team.Outer(k + 1, a.columns)) {
    Number along = team.leads_row() ? a(k, j) : Constant<Number>(0);
    for (const int i : team.Inner(k + 1, a.rows)) along = along + Conjugate(a(i, k)) * a(i, j);
    along = SumAcross(team, along) * tau;
    if (team.leads_row()) a(k, j) = a(k, j) - along;
    for (const int i : team.Inner(k + 1, a.rows)) a(i, j) = a(i, j) - along * a(i, k);
  }
  team.Sync();
}

// Replaces `a` by R and the reflectors.
template <typename Team, typename Number>
__device__ void FindReflectors(Team& team, Matrix<Number> a, Matrix<Number> taus) {
  using Real = RealOf<Number>;
  for (int k = 0; k < taus.columns; ++k) {
    const Number corner = a(k, k);
    const Real largest_below = LargestPart(team, a.Column(k, k + 1));
    const auto is_done = largest_below == Real(0) && ImaginaryPart(corner) == Real(0);
    // What is left of a matrix of low rank soon becomes denormal, and unscaled it would have too few digits.
    const Real scale = ScaleOf(Larger(largest_below, LargerPart(corner)));
    const Real inverse = Select(is_done, Real(1), Real(1) / scale);
    const Number alpha = corner * inverse;
    const Real beta = TimesSignOf(RealPart(alpha), -ScaledNorm(team, a.Column(k, k), inverse));
    const Number tau = Select(is_done, Constant<Number>(0), (Number(beta) - alpha) / beta);
    const Number divisor = Select(is_done, Constant<Number>(1), alpha - Number(beta));
    team.Sync();
    for (const int i : team.Share(k + 1, a.rows)) a(i, k) = a(i, k) * inverse / divisor;
    if (team.leads()) {
      a(k, k) = Select(is_done, corner, Number(beta * scale));
      taus[k] = tau;
    }
    team.Sync();
    Reflect(team, a, k, Conjugate(tau));
  }
}

// Replaces the reflectors in `a` by the first columns of their product.
template <typename Team, typename Number>
__device__ void MultiplyReflectors(Team& team, Matrix<Number> a, Matrix<Number> taus) {
  for (const int i : team.Outer(0, a.rows)) {
    for (const int j : team.Inner(i < taus.columns ? i : taus.columns, a.columns)) {
      a(i, j) = Constant<Number>(i == j ? 1 : 0);
    }
  }
  team.Sync();
  for (int k = taus.columns - 1; k >= 0; --k) {
    const Number tau = taus[k];
    Reflect(team, a, k, tau);
    for (const int i : team.Share(k, a.rows)) a(i, k) = Constant<Number>(i == k ? 1 : 0) - tau * a(i, k);
    team.Sync();
  }
}

template <typename Team, typename Problem, typename Number = Team::Number>
__device__ void Cholesky(Team& team, const Problem& problem) {
  using Real = RealOf<Number>;
  const Matrix<Number> a = team.Allocate(problem.rows, problem.rows);
  // The upper factor is the transpose of the lower factor of the transpose.
  team.Load(0, a.TransposedIf(!problem.lower));
  MaskOf<Number> fails{};
  for (int k = 0; k < a.rows; ++k) {
    const Real root = Sqrt(RealPart(a(k, k)));
    fails = fails || !(root > Real(0));
    for (const int i : team.Share(k + 1, a.rows)) a(i, k) = a(i, k) / root;
    team.Sync();
    if (team.leads()) a(k, k) = Number(root);
    for (const int i : team.Outer(k + 1, a.rows)) {
      const Number factor = a(i, k);
      for (const int j : team.Inner(k + 1, i + 1)) a(i, j) = a(i, j) - factor * Conjugate(a(j, k));
    }
    team.Sync();
  }
  for (const int i : team.Outer(0, a.rows)) {
    for (const int j : team.Inner(0, a.rows)) {
      a(i, j) = j > i ? Constant<Number>(0) : Select(fails, Nan<Number>(), a(i, j));
    }
  }
  team.Store(1, a.TransposedIf(!problem.lower));
}

// Applies the factors in the panel that starts at column `first` to all later columns.
template <typename Team, typename Number>
__device__ void ApplyPanel(Team& team, Matrix<Number> a, int first) {
  const int last = first + kPanelColumns;
  Number held[kPanelColumns];
  for (const int j : team.Share(last, a.columns)) {
#pragma unroll
    for (int i = 0; i < kPanelColumns; ++i) {
      held[i] = a(first + i, j);
      for (int k = 0; k < i; ++k) held[i] = held[i] - a(first + i, first + k) * held[k];
    }
    for (int i = 0; i < kPanelColumns; ++i) a(first + i, j) = held[i];
  }
  team.Sync();
  for (const int i : team.Inner(last, a.rows)) {
    for (int k = 0; k < kPanelColumns; ++k) held[k] = a(i, first + k);
    for (const int j : team.Outer(last, a.columns)) {
      Number rest = a(i, j);
      for (int k = 0; k < kPanelColumns; ++k) rest = rest - held[k] * a(first + k, j);
      a(i, j) = rest;
    }
  }
  team.Sync();
}

template <typename Team, typename Problem, typename Number = Team::Number>
__device__ void Lu(Team& team, const Problem& problem) {
  const Matrix<Number> a = team.AllocateColumnMajor(problem.rows, problem.columns);
  const Matrix<Number> swaps = team.Allocate(1, a.rows < a.columns ? a.rows : a.columns);
  team.Load(0, a);
  for (int k = 0; k < swaps.columns; ++k) {
    const RealOf<Number> chosen = BringForward<Order::kDescendingSize>(team, a, k, k);
    if (team.leads()) swaps[k] = Number(chosen);
    const Number pivot = Select(Size(a(k, k)) == RealOf<Number>(0), Constant<Number>(1), a(k, k));
    for (const int i : team.Share(k + 1, a.rows)) a(i, k) = a(i, k) / pivot;
    team.Sync();
    // The last panel takes in all the remaining columns.
    const int first = k - k % kPanelColumns;
    const bool is_last = first + kPanelColumns >= swaps.columns;
    const Matrix<Number> columns = a.FirstColumns(is_last ? a.columns : first + kPanelColumns).Transposed();
    Eliminate(team, columns, k, columns, k + 1);
    if (!is_last && k + 1 == first + kPanelColumns) ApplyPanel(team, a, first);
  }
  team.Store(1, a);
  team.Store(2, swaps, Stored::kIndex);
}

template <typename Team, typename Problem, typename Number = Team::Number>
__device__ void Qr(Team& team, const Problem& problem) {
  const Matrix<Number> a = team.AllocateColumnMajor(problem.rows, problem.columns);
  const Matrix<Number> taus = team.Allocate(1, a.rows < a.columns ? a.rows : a.columns);
  team.Load(0, a);
  FindReflectors(team, a, taus);
  team.Store(1, a);
  team.Store(2, taus);
}

template <typename Team, typename Problem, typename Number = Team::Number>
__device__ void HouseholderProduct(Team& team, const Problem& problem) {
  const Matrix<Number> a = team.AllocateColumnMajor(problem.rows, problem.columns);
  const Matrix<Number> taus = team.Allocate(1, problem.reflectors);
  team.Load(0, a);
  team.Load(1, taus);
  MultiplyReflectors(team, a, taus);
  team.Store(2, a);
}

template <typename Team, typename Problem, typename Number = Team::Number>
__device__ void TriangularSolve(Team& team, const Problem& problem) {
  const Matrix<Number> a = team.Allocate(problem.rows, problem.rows);
  const Matrix<Number> b = team.Allocate(problem.rows, problem.right_hand_sides);
  // x op(a) = b is solved as op(a)^T x^T = b^T, and an upper system is a lower one in reverse.
  const bool is_transposed = problem.transposes == problem.left_side;
  const bool is_lower = problem.lower != is_transposed;
  const Matrix<Number> a_view =
      (is_lower ? a : a.UpsideDown().Transposed().UpsideDown().Transposed()).TransposedIf(is_transposed);
  const Matrix<Number> b_view = (is_lower ? b : b.UpsideDown()).TransposedIf(!problem.left_side);
  team.Load(0, a_view);
  team.Load(1, b_view);
  if (problem.conjugates) {
    for (const int i : team.Outer(0, a.rows)) {
      for (const int j : team.Inner(0, i + 1)) a(i, j) = Conjugate(a(i, j));
    }
    team.Sync();
  }
  for (int k = 0; k < a.rows; ++k) {
    if (!problem.unit_diagonal) {
      const Number pivot = a(k, k);
      for (const int j : team.Share(0, b.columns)) b(k, j) = b(k, j) / pivot;
      team.Sync();
    }
    Eliminate(team, a, k, b, 0);
  }
  team.Store(2, b_view);
}

// Eliminates below the diagonal of a system whose three diagonals are the rows of `a`, and does the same to the vector
// `b`. If asked, it writes the three diagonals of the upper factor to the rows of `u`.
template <typename Number>
__device__ void EliminateBelowDiagonal(Matrix<Number> a, Matrix<Number> b, Matrix<Number> u, bool writes_factor) {
  const Number zero = Constant<Number>(0);
  const int last = a.columns - 1;
  Number pivot = a(1, 0);
  Number beside = a(2, 0);
  Number side = b[0];
  for (int i = 0; i < last; ++i) {
    const Number upper[] = {pivot, beside, zero, side};
    const Number lower[] = {a(0, i + 1), a(1, i + 1), i + 1 < last ? a(2, i + 1) : zero, b[i + 1]};
    const auto swaps = Size(lower[0]) > Size(upper[0]);
    Number kept[4];
    Number rest[4];
    for (int j = 0; j < 4; ++j) {
      kept[j] = Select(swaps, lower[j], upper[j]);
      rest[j] = Select(swaps, upper[j], lower[j]);
    }
    const Number factor = rest[0] / kept[0];
    pivot = rest[1] - factor * kept[1];
    beside = rest[2] - factor * kept[2];
    side = rest[3] - factor * kept[3];
    for (int j = 0; j < 3 && writes_factor; ++j) u(j, i) = kept[j];
    b[i] = kept[3];
  }
  // A zero pivot at any earlier step has made a NaN, which has come down to here.
  if (writes_factor) u(0, last) = Select(Size(pivot) == RealPart(zero), Nan<Number>(), pivot);
  b[last] = side;
}

template <typename Team, typename Problem, typename Number = Team::Number>
__device__ void TridiagonalSolve(Team& team, const Problem& problem) {
  const Matrix<Number> a = team.Allocate(3, problem.rows);
  const Matrix<Number> u = team.Allocate(3, problem.rows);
  const Matrix<Number> b = team.Allocate(problem.rows, problem.right_hand_sides);
  for (int diagonal = 0; diagonal < 3; ++diagonal) team.Load(diagonal, a.Rows(diagonal, 1));
  team.Load(3, b);
  for (const int j : team.Share(0, b.columns)) EliminateBelowDiagonal(a, b.Column(j), u, j == 0);
  team.Sync();
  for (const int j : team.Share(0, b.columns)) {
    const int last = b.rows - 1;
    Number second = Constant<Number>(0);
    Number next = b(last, j) = b(last, j) / u(0, last);
    for (int i = last - 1; i >= 0; --i) {
      const Number x = (b(i, j) - u(2, i) * second - u(1, i) * next) / u(0, i);
      second = next;
      next = b(i, j) = x;
    }
  }
  team.Store(4, b);
}

}  // namespace hlofarm::runtime::small
