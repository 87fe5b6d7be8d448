// Eigenvalues by shifted QR iteration on the Hessenberg form, with LAPACK's conventions for the results.
#include <limits>
#include <optional>

#include "compiler/interpreter/iterations.h"

namespace hlofarm::compiler::interpreter {
namespace {

constexpr double kEpsilon = std::numeric_limits<double>::epsilon();
// Anything smaller counts as zero in a matrix whose largest element is about 1.
constexpr double kNegligible = 1e-100;
constexpr int kMaxStepsPerValue = 300;
constexpr int kStepsPerExceptionalShift = 10;

template <typename Number>
constexpr bool kIsReal = std::is_same_v<Number, double>;

// The decomposition a = scale z t z^H. A real t has a 2x2 block on its diagonal for each pair of complex eigenvalues.
template <typename Number>
struct SchurForm {
  // Changes the basis by a reflector, which must not reach below `last_row` in any column of t that it mixes.
  void Transform(const Reflector<Number>& reflector, int64_t last_row) {
    reflector.Adjoint().MultiplyLeft(t, reflector.first);
    reflector.MultiplyRight(t, last_row + 1);
    reflector.MultiplyRight(z, z.rows);
  }
  // Changes the basis of the 2x2 block at k, so that its first vector lies along x.
  void Turn(int64_t k, std::vector<Number> x) { Transform(Reflector<Number>::Annihilating(x, k), k + 1); }
  bool HasBlockAt(int64_t k) const { return k + 1 < t.rows && t(k + 1, k) != 0.0; }

  Matrix<Number> t;
  Matrix<Number> z;
  double scale;
};

// Returns the eigenvalue of the last 2x2 block that is nearer its corner. Now and then another shift breaks a cycle.
template <typename Number>
Complex Shift(const Matrix<Number>& h, int64_t last, int step) {
  const Complex corner = h(last, last);
  if (step % kStepsPerExceptionalShift == 0) return corner + std::polar(Size(h(last, last - 1)), 1.0 * step);
  const Complex half_gap = (h(last - 1, last - 1) - corner) / 2.0;
  const Complex product = h(last - 1, last) * h(last, last - 1);
  const Complex root = std::sqrt(half_gap * half_gap + product);
  const Complex larger = std::abs(half_gap + root) > std::abs(half_gap - root) ? half_gap + root : half_gap - root;
  return larger == 0.0 ? corner : corner - product / larger;
}

// These return column k of h - shift. To stay real, a real matrix takes the shift and its conjugate at once.
std::vector<Complex> ShiftedColumn(const Matrix<Complex>& h, int64_t k, Complex shift) {
  return {h(k, k) - shift, h(k + 1, k)};
}
std::vector<double> ShiftedColumn(const Matrix<double>& h, int64_t k, Complex shift) {
  const double below = h(k + 1, k);
  return {std::norm(h(k, k) - shift) + h(k, k + 1) * below,
          below * ((h(k, k) - shift.real()) + (h(k + 1, k + 1) - shift.real())), below * h(k + 2, k + 1)};
}

// Makes one implicit QR step on rows `first` to `last`, by chasing a bulge down the diagonal.
template <typename Number>
void QrStep(SchurForm<Number>& form, int64_t first, int64_t last, Complex shift) {
  std::vector<Number> x = ShiftedColumn(form.t, first, shift);
  for (int64_t k = first; k < last; ++k) {
    const int64_t size = std::min(std::ssize(x), last - k + 1);
    if (k > first) x = form.t.Column(k - 1, k, size);
    form.Transform(Reflector<Number>::Annihilating(x, k), std::min(k + size, last));
    for (int64_t i = 0; i < size && k > first; ++i) form.t(k + i, k - 1) = i == 0 ? x[0] : 0.0;
  }
}

// Makes the 2x2 block at k triangular if its eigenvalues are real, and otherwise gives it equal diagonal elements.
void Standardize(SchurForm<double>& form, int64_t k) {
  Matrix<double>& t = form.t;
  const auto half_gap = [&] { return (t(k, k) - t(k + 1, k + 1)) / 2; };
  const auto discriminant = [&] { return half_gap() * half_gap() + t(k, k + 1) * t(k + 1, k); };
  if (discriminant() < 0 && half_gap() != 0) {
    const double angle = std::atan(-2 * half_gap() / (t(k, k + 1) + t(k + 1, k))) / 2;
    form.Turn(k, {std::cos(angle), std::sin(angle)});
    t(k, k) = t(k + 1, k + 1) = (t(k, k) + t(k + 1, k + 1)) / 2;
  }
  if (discriminant() < 0) return;
  form.Turn(k, {half_gap() + std::copysign(std::sqrt(discriminant()), half_gap()), t(k + 1, k)});
  t(k + 1, k) = 0;
}

// Returns the first row of the block that ends in `last`, and clears the negligible element that cuts it off.
template <typename Number>
int64_t Deflate(Matrix<Number>& h, int64_t last) {
  for (int64_t k = last; k > 0; --k) {
    if (Size(h(k, k - 1)) > kEpsilon * (Size(h(k - 1, k - 1)) + Size(h(k, k))) + kNegligible) continue;
    h(k, k - 1) = 0;
    return k;
  }
  return 0;
}

template <typename Number>
std::optional<SchurForm<Number>> SchurFormOf(Matrix<Number> a) {
  if (!a.IsFinite()) return std::nullopt;
  const int64_t n = a.rows;
  const double scale = Normalize(a);
  const Matrix<Number> taus = Hessenberg(a);
  SchurForm<Number> form{{n, n, [&](int64_t i, int64_t j) { return i > j + 1 ? 0.0 : a(i, j); }},
                         ApplyReflectors(a, taus, Matrix<Number>::Identity(n, n), /*adjoint=*/false, /*offset=*/1),
                         scale};
  int steps = 0;
  for (int64_t last = n - 1; last > 0;) {
    const int64_t first = Deflate(form.t, last);
    if (last - first > (kIsReal<Number> ? 1 : 0)) {
      if (++steps > kMaxStepsPerValue) return std::nullopt;
      QrStep(form, first, last, Shift(form.t, last, steps));
      continue;
    }
    if constexpr (kIsReal<Number>) {
      if (first < last) Standardize(form, first);
    }
    last = first - 1;
    steps = 0;
  }
  return form;
}

// Returns the positive imaginary part of the eigenvalues of the standardized block at k.
template <typename Number>
double ImaginaryPart(const Matrix<Number>& t, int64_t k) {
  return std::sqrt(std::abs(t(k, k + 1))) * std::sqrt(std::abs(t(k + 1, k)));
}

template <typename Number>
Matrix<Complex> Eigenvalues(const SchurForm<Number>& form) {
  Matrix<Complex> values(1, form.t.rows, [&](int64_t, int64_t k) { return form.t(k, k) * form.scale; });
  for (int64_t k = 0; k < values.columns; ++k) {
    if (!form.HasBlockAt(k)) continue;
    values(0, k).imag(ImaginaryPart(form.t, k) * form.scale);
    values(0, k + 1) = std::conj(values(0, k));
  }
  return values;
}

// Replaces a by D^-1 a D, in which each row is about as large as its column, and returns the diagonal of D.
template <typename Number>
std::vector<double> Balance(Matrix<Number>& a) {
  constexpr double kWorthwhile = 0.95;
  std::vector<double> scales(a.rows, 1);
  for (bool changed = true; std::exchange(changed, false);) {
    for (int64_t k = 0; k < a.rows; ++k) {
      const double column = Norm(a.Column(k, 0, a.rows));
      const double row = Norm(std::vector(&a(k, 0), &a(k, 0) + a.columns));
      if (!std::isnormal(column) || !std::isnormal(row)) continue;
      const double factor = std::ldexp(1.0, (std::ilogb(row) - std::ilogb(column)) / 2);
      const double scale = scales[k] * factor;
      if (column * factor + row / factor >= kWorthwhile * (column + row) || std::min(scale, 1 / scale) < kNegligible)
        continue;
      for (int64_t i = 0; i < a.rows; ++i) {
        if (i == k) continue;
        a(i, k) *= factor;
        a(k, i) /= factor;
      }
      scales[k] = scale;
      changed = true;
    }
  }
  return scales;
}

// Returns the eigenvectors of an upper triangular matrix as columns, by back substitution.
Matrix<Complex> TriangularVectors(const Matrix<Complex>& t) {
  Matrix<Complex> rows = Matrix<Complex>::Identity(t.rows, t.rows);
  for (int64_t k = 0; k < t.rows; ++k) {
    // Equal eigenvalues are moved apart by a rounding error.
    const double least_gap = kEpsilon * Size(t(k, k)) + kNegligible;
    for (int64_t i = k - 1; i >= 0; --i) {
      const Complex gap = t(k, k) - t(i, i);
      for (int64_t j = i + 1; j <= k; ++j) rows(k, i) += t(i, j) * rows(k, j);
      rows(k, i) /= Size(gap) < least_gap ? least_gap : gap;
      const double growth = Size(rows(k, i));
      for (int64_t j = i; j <= k && growth > 1; ++j) rows(k, j) /= growth;
    }
  }
  return rows.TransposedIf(true);
}

// Gives x the length 1, and makes its largest component real.
void NormalizeVector(std::vector<Complex>& x) {
  Complex& largest = *std::ranges::max_element(x, {}, [](Complex y) { return std::abs(y); });
  const Complex divisor = Norm(x) * (largest / std::abs(largest));
  for (Complex& y : x) y /= divisor;
  largest.imag(0);
}

template <typename Number>
Matrix<Complex> Eigenvectors(const SchurForm<Number>& blocked, const std::vector<double>& scales, bool left) {
  const int64_t n = blocked.t.rows;
  SchurForm<Complex> form{AsComplex(blocked.t), AsComplex(blocked.z), blocked.scale};
  for (int64_t k = 0; k < n; ++k) {
    if (blocked.HasBlockAt(k)) form.Turn(k, {blocked.t(k, k + 1), Complex(0, ImaginaryPart(blocked.t, k))});
  }
  // The left vectors are the right ones of the adjoint, which is upper triangular once it is reversed.
  const Matrix<Complex> y = TriangularVectors(left ? form.t.Adjoint().ReversedIf(true) : form.t).ReversedIf(left);
  Matrix<Complex> vectors(n, n);
  for (int64_t k = 0; k < n; ++k) {
    const std::vector<Complex> weights = y.Column(k, 0, n);
    std::vector<Complex> x(n);
    for (int64_t i = 0; i < n; ++i) {
      for (int64_t j = 0; j < n; ++j) x[i] += form.z(i, j) * weights[j];
      x[i] *= left ? 1 / scales[i] : scales[i];
    }
    NormalizeVector(x);
    const bool is_second = k > 0 && blocked.HasBlockAt(k - 1);
    if (kIsReal<Number> && !is_second && !blocked.HasBlockAt(k)) {
      // The real part of a real value's vector is a vector too, but it is shorter if other values lie close.
      for (Complex& component : x) component.imag(0);
      NormalizeVector(x);
    }
    for (int64_t i = 0; i < n; ++i) vectors(i, k) = is_second ? std::conj(vectors(i, k - 1)) : x[i];
  }
  return vectors;
}

}  // namespace

template <typename Number>
Results Eig(const EigenvectorsAttr& attr, Matrix<Number> a) {
  const std::vector<double> scales = Balance(a);
  const std::optional<SchurForm<Number>> form = SchurFormOf(std::move(a));
  if (!form) return {};
  Results results{Eigenvalues(*form)};
  if (attr.left) results.push_back(Eigenvectors(*form, scales, /*left=*/true));
  if (attr.right) results.push_back(Eigenvectors(*form, scales, /*left=*/false));
  return results;
}

// The Schur form of a Hermitian matrix is diagonal.
template <typename Number>
Results Eigh(Matrix<Number> hermitian) {
  const int64_t n = hermitian.rows;
  const std::optional<SchurForm<Number>> form = SchurFormOf(std::move(hermitian));
  if (!form) return {};
  const auto values = ListOf<std::vector<double>>(Eigenvalues(*form).elements, [](Complex x) { return x.real(); });
  const Dims order = AscendingOrder(values);
  return {Matrix<Complex>(n, n, [&](int64_t i, int64_t k) { return form->z(i, order[k]); }),
          Matrix<Complex>(1, n, [&](int64_t, int64_t k) { return values[order[k]]; })};
}

template <typename Number>
Results Schur(const EigenvectorsAttr& attr, Matrix<Number> a) {
  const std::optional<SchurForm<Number>> form = SchurFormOf(std::move(a));
  if (!form) return {};
  Results results{AsComplex(form->t), Eigenvalues(*form)};
  for (Complex& x : results[0].elements) x *= form->scale;
  if (attr.right) results.push_back(AsComplex(form->z));
  return results;
}

template Results Eig(const EigenvectorsAttr&, Matrix<double>);
template Results Eig(const EigenvectorsAttr&, Matrix<Complex>);
template Results Eigh(Matrix<double>);
template Results Eigh(Matrix<Complex>);
template Results Schur(const EigenvectorsAttr&, Matrix<double>);
template Results Schur(const EigenvectorsAttr&, Matrix<Complex>);

}  // namespace hlofarm::compiler::interpreter
