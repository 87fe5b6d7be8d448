// The singular value decomposition: a QR with pivoting, and then Jacobi rotations that make the rows of R orthogonal.
#include <limits>

#include "compiler/interpreter/iterations.h"

namespace hlofarm::compiler::interpreter {
namespace {

constexpr int kMaxSweeps = 60;
// A row whose squares sum to less counts as zero in a matrix whose largest element is about 1.
constexpr double kNegligible = 1e-280;

template <typename Number>
Number RowProduct(const Matrix<Number>& a, int64_t p, int64_t q) {
  Number sum = 0;
  for (int64_t j = 0; j < a.columns; ++j) sum += a(p, j) * Conjugate(a(q, j));
  return sum;
}

// Makes rows p and q of r orthogonal, and rotates those of w alike. Returns false if they were orthogonal already.
template <typename Number>
bool Orthogonalize(Matrix<Number>& r, Matrix<Number>& w, int64_t p, int64_t q) {
  const double first = std::real(RowProduct(r, p, p));
  const double second = std::real(RowProduct(r, q, q));
  const Number overlap = RowProduct(r, p, q);
  const double tolerance = 2 * std::sqrt(r.columns) * std::numeric_limits<double>::epsilon();
  if (std::min(first, second) < kNegligible || std::abs(overlap) <= tolerance * std::sqrt(first) * std::sqrt(second))
    return false;
  const double half_gap = (second - first) / 2;
  const Number tangent = overlap / (half_gap + std::copysign(std::hypot(half_gap, std::abs(overlap)), half_gap));
  const double cosine = 1 / std::sqrt(1 + std::norm(tangent));
  for (Matrix<Number>* a : {&r, &w}) {
    for (int64_t j = 0; j < a->columns; ++j) {
      const Number x = (*a)(p, j);
      const Number y = (*a)(q, j);
      (*a)(p, j) = cosine * (x - tangent * y);
      (*a)(q, j) = cosine * (y + Conjugate(tangent) * x);
    }
  }
  return true;
}

template <typename Number>
bool OrthogonalizeRows(Matrix<Number>& r, Matrix<Number>& w) {
  for (int sweep = 0; sweep < kMaxSweeps; ++sweep) {
    bool rotated = false;
    for (int64_t p = 0; p < r.rows; ++p) {
      for (int64_t q = p + 1; q < r.rows; ++q) rotated |= Orthogonalize(r, w, p, q);
    }
    if (!rotated) return true;
  }
  return false;
}

// Scales orthogonal columns to length 1, and replaces the last ones if they are zero.
template <typename Number>
Matrix<Number> Orthonormalized(Matrix<Number> a) {
  const Matrix<Number> taus = Qr(a);
  const auto sign = [&](int64_t i, int64_t j) { return i == j ? std::copysign(1.0, std::real(a(i, i))) : 0.0; };
  return ApplyReflectors(a, taus, Matrix<Number>(a.rows, a.columns, sign));
}

}  // namespace

// With a P = Q R and W R = S X^H, the decomposition is a = (Q W^H) S (P X)^H.
template <typename Number>
Results Svd(SingularVectors vectors, Matrix<Number> a) {
  if (a.rows < a.columns) {
    const Results tall = Svd(vectors, a.Adjoint());
    return tall.size() > 1 ? Results{tall[0], tall[2].Adjoint(), tall[1].Adjoint()} : tall;
  }
  if (!a.IsFinite()) return {};
  const int64_t n = a.columns;
  const double scale = Normalize(a);
  Dims pivots;
  const Matrix<Number> taus = PivotedQr(a, pivots, [](int64_t) { return false; });
  Matrix<Number> r(n, n, [&](int64_t i, int64_t j) { return i > j ? 0.0 : a(i, j); });
  Matrix<Number> w = Matrix<Number>::Identity(n, vectors == SingularVectors::kNone ? 0 : n);
  if (!OrthogonalizeRows(r, w)) return {};

  const Matrix<Number> x = r.Adjoint();
  const auto norms = ListOf<std::vector<double>>(Sequence(n), [&](int64_t k) { return Norm(x.Column(k, 0, n)); });
  Dims order = AscendingOrder(norms);
  std::ranges::reverse(order);
  const Matrix<Complex> values(1, n, [&](int64_t, int64_t k) { return scale * norms[order[k]]; });
  if (vectors == SingularVectors::kNone) return {values};
  const Matrix<Number> u(a.rows, vectors == SingularVectors::kFull ? a.rows : n, [&](int64_t i, int64_t k) -> Number {
    if (i < n && k < n) return Conjugate(w(order[k], i));
    return i == k ? 1 : 0;
  });
  const Dims places = InversePermutation(pivots);
  const Matrix<Number> v(n, n, [&](int64_t i, int64_t k) { return x(places[i], order[k]); });
  return {values, AsComplex(ApplyReflectors(a, taus, u)), AsComplex(Orthonormalized(v).Adjoint())};
}

template Results Svd(SingularVectors, Matrix<double>);
template Results Svd(SingularVectors, Matrix<Complex>);

}  // namespace hlofarm::compiler::interpreter
