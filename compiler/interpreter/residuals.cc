#include "compiler/interpreter/residuals.h"

#include <functional>
#include <optional>

#include "compiler/interpreter/interpreter.h"
#include "compiler/interpreter/matrix.h"

namespace hlofarm::compiler {
namespace {

using enum Opcode;
using interpreter::Complex;
using interpreter::Norm;
using Matrix = interpreter::Matrix<Complex>;
using Matrices = std::vector<Matrix>;

// Any columns of `a` or rows of `b` that the other lacks count as zero.
Matrix operator*(const Matrix& a, const Matrix& b) {
  Matrix product(a.rows, b.columns);
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int64_t k = 0; k < std::min(a.columns, b.rows); ++k) {
      const Complex factor = a(i, k);
      for (int64_t j = 0; j < b.columns && factor != 0.0; ++j) product(i, j) += factor * b(k, j);
    }
  }
  return product;
}

// Keeps the diagonals from `below` under the main one to `above` over it.
Matrix Band(const Matrix& a, int64_t below, int64_t above) {
  return {a.rows, a.columns, [&](int64_t i, int64_t j) { return i - j > below || j - i > above ? 0.0 : a(i, j); }};
}
Matrix Triangle(const Matrix& a, bool lower) { return lower ? Band(a, a.rows, 0) : Band(a, 0, a.columns); }
Matrix Diagonal(const Matrix& a, int64_t first_row = 0) {
  return {1, a.diagonal_size() - first_row, [&](int64_t, int64_t k) { return a(first_row + k, k); }};
}
Matrix WithUnitDiagonal(const Matrix& a) {
  return {a.rows, a.columns, [&](int64_t i, int64_t j) { return i == j ? 1.0 : a(i, j); }};
}
Matrix ScaledColumns(const Matrix& a, const Matrix& scales) {
  return {a.rows, scales.columns, [&](int64_t i, int64_t j) { return a(i, j) * scales(0, j); }};
}

// Checks the results for one matrix, and keeps the first complaint.
class Checker {
 public:
  // `expected` gives the interpreter's results.
  Checker(const Instruction& op, Type type, Matrices in, Matrices out, std::function<Matrices()> expected)
      : op_(op), type_(type), in_(std::move(in)), out_(std::move(out)), expected_(std::move(expected)) {}

  std::string Run() && {
    if (op_.opcode == kEigh) in_[0] = in_[0].Hermitian(op_.attr<TriangleAttr>().lower);
    const bool iterates = op_.opcode == kEigh || op_.opcode == kSvd || op_.opcode == kEig || op_.opcode == kSchur;
    const auto is_finite = [](const Matrices& all) { return std::ranges::all_of(all, &Matrix::IsFinite); };
    const auto is_nan = [](Complex x) { return std::isnan(x.real()); };
    if (iterates && !in_[0].IsFinite()) {
      for (const Matrix& result : out_)
        Expect(std::ranges::all_of(result.elements, is_nan), "the results are not all NaN");
    } else if (!is_finite(out_)) {
      Expect(!is_finite(expected_()), "the results are not finite");
    } else {
      CheckFiniteResults();
    }
    return complaint_;
  }

 private:
  void CheckFiniteResults() {
    switch (op_.opcode) {
      case kCholesky: return Cholesky();
      case kLu: return Lu();
      case kQr: return Qr(in_[0], out_[1]);
      case kPivotedQr: return PivotedQr();
      case kHessenberg: return Similar(in_[0], Band(out_[0], 1, in_[0].rows), Q(out_[0], out_[1], 1));
      case kTridiagonal: return Tridiagonal();
      case kTriangularSolve: return TriangularSolve();
      case kTridiagonalSolve: return TridiagonalSolve();
      case kEigh: return Eigh();
      case kSvd: return Svd();
      case kEig: return Eig();
      case kSchur: return Schur();
      case kApplyReflectors:
      case kHouseholderProduct: return Near("the product", out_[0], expected_()[0]);
      default: HF_FATAL(Name(op_.opcode), " is not linear algebra");
    }
  }

  void Expect(bool condition, std::string_view complaint) {
    if (!condition && complaint_.empty()) complaint_ = complaint;
  }

  double Tolerance() const {
    const int64_t size = std::max(in_[0].rows, in_[0].columns);
    return std::ldexp(4.0 * (std::min(size, kMaxCountedRows) + 8), -Info(RealType(type_)).mantissa_bits);
  }

  // The error is measured against `scale`, or else against the norm of what is wanted. Denormals have fewer digits.
  void Near(std::string_view what, Matrix actual, const Matrix& wanted, std::optional<double> scale = {}) {
    for (size_t i = 0; i < actual.elements.size(); ++i) actual.elements[i] -= wanted.elements[i];
    const double smallest_normal = RealType(type_) == Type::kF64 ? 0x1p-1022 : 0x1p-126;
    const double error = Norm(actual.elements) / (scale.value_or(Norm(wanted.elements)) + smallest_normal);
    Expect(error <= Tolerance(), Cat(what, " is off by ", error, ", and may be by ", Tolerance()));
  }

  void Orthonormal(const Matrix& q) { Near("orthogonality", q.Adjoint() * q, Matrix::Identity(q.columns, q.columns)); }

  void Similar(const Matrix& a, const Matrix& form, const Matrix& q) {
    Orthonormal(q);
    Near("the similar matrix", q * form * q.Adjoint(), a);
  }

  static Matrix Q(const Matrix& packed, const Matrix& taus, int64_t offset = 0) {
    return ApplyReflectors(packed, taus, Matrix::Identity(packed.rows, packed.diagonal_size()), /*adjoint=*/false,
                           offset);
  }

  void Cholesky() {
    const bool lower = op_.attr<CholeskyAttr>().lower;
    const Matrix& factor = out_[0];
    Expect(factor.elements == Triangle(factor, lower).elements, "the other triangle is not zero");
    for (const Complex x : Diagonal(factor).elements)
      Expect(x.real() > 0 && x.imag() == 0, "the diagonal is not positive");
    Near("the product", lower ? factor * factor.Adjoint() : factor.Adjoint() * factor, in_[0].Hermitian(lower));
  }

  void Lu() {
    Matrix a = in_[0];
    for (int64_t k = 0; k < a.diagonal_size(); ++k) {
      const auto pivot = static_cast<int64_t>(out_[1](0, k).real());
      if (pivot < k || pivot >= a.rows) return Expect(false, "a pivot is out of range");
      for (int64_t j = 0; j < a.columns; ++j) std::swap(a(k, j), a(pivot, j));
    }
    const Matrix lower = WithUnitDiagonal(Triangle(out_[0], true));
    // Pivots are chosen by the sum of the two parts, which can be this much more than the magnitude.
    for (const Complex x : lower.elements) Expect(std::norm(x) <= 2 + Tolerance(), "a pivot is not the largest");
    Near("the product", lower * Triangle(out_[0], false), a);
  }

  void Qr(const Matrix& a, const Matrix& taus) {
    const Matrix q = Q(out_[0], taus);
    Orthonormal(q);
    Near("the product", q * Triangle(out_[0], false), a);
  }

  void PivotedQr() {
    const Matrix& a = in_[0];
    const auto order = ListOf<Dims>(out_[1].elements, [](Complex x) { return static_cast<int64_t>(x.real()) - 1; });
    if (!std::ranges::is_permutation(order, Sequence(a.columns)))
      return Expect(false, "the columns are no permutation");
    Qr({a.rows, a.columns, [&](int64_t i, int64_t j) { return a(i, order[j]); }}, out_[2]);
    const int64_t leading = a.columns - std::ranges::count(in_[1].elements, Complex());
    // LAPACK updates the norms as it goes, which leaves them half their digits.
    const double slack = 1 + std::sqrt(Tolerance());
    const double noise = Tolerance() * Norm(a.elements);
    for (int64_t k = 0; k < a.diagonal_size(); ++k) {
      Expect((k < leading) == (in_[1](0, order[k]) != 0.0), "a marked column does not lead");
      Expect(k <= leading || std::abs(out_[0](k, k)) <= slack * std::abs(out_[0](k - 1, k - 1)) + noise,
             "the diagonal grows");
    }
  }

  void Tridiagonal() {
    const bool upper = !op_.attr<TriangleAttr>().lower;
    const Matrix a = in_[0].ReversedIf(upper);
    const auto out = ListOf<Matrices>(out_, [&](const Matrix& x) { return x.ReversedIf(upper); });
    Expect(Band(out[0], -1, a.rows).elements == Band(a, -1, a.rows).elements, "the other triangle has changed");
    Expect(Diagonal(out[0]).elements == out[1].elements && Diagonal(out[0], 1).elements == out[2].elements,
           "the diagonals are not those of the matrix");
    Similar(a.Hermitian(true), Band(out[0].Hermitian(true), 1, 1), Q(out[0], out[3], 1));
  }

  void Solves(const Matrix& left, const Matrix& right) {
    Near("the residual", left * right, in_.back(), Norm(left.elements) * Norm(right.elements));
  }

  void TriangularSolve() {
    const auto& attr = op_.attr<TriangularSolveAttr>();
    Matrix a = Triangle(attr.unit_diagonal ? WithUnitDiagonal(in_[0]) : in_[0], attr.lower);
    a = attr.transpose_a == Transposition::kAdjoint ? a.Adjoint()
                                                    : a.TransposedIf(attr.transpose_a != Transposition::kNone);
    Solves(attr.left_side ? a : out_[0], attr.left_side ? out_[0] : a);
  }

  void TridiagonalSolve() {
    const Matrix& x = out_[0];
    const Matrix band(x.rows, 3,
                      [&](int64_t i, int64_t k) { return i + k < 1 || i + k > x.rows ? 0.0 : in_[k](0, i); });
    const Matrix product(x.rows, x.columns, [&](int64_t i, int64_t j) {
      return band(i, 0) * x(std::max<int64_t>(i - 1, 0), j) + band(i, 1) * x(i, j) +
             band(i, 2) * x(std::min(i + 1, x.rows - 1), j);
    });
    Near("the residual", product, in_[3], interpreter::ScaleOf(band.elements) * Norm(x.elements));
  }

  void Eigh() {
    Expect(std::ranges::is_sorted(out_[1].elements, {}, [](Complex x) { return x.real(); }),
           "the values do not ascend");
    Orthonormal(out_[0]);
    Near("the product", ScaledColumns(out_[0], out_[1]) * out_[0].Adjoint(), in_[0]);
  }

  void Svd() {
    Expect(std::ranges::is_sorted(out_[0].elements, {}, [](Complex x) { return -x.real(); }),
           "the values do not descend");
    for (const Complex x : out_[0].elements) Expect(x.real() >= 0, "a value is negative");
    if (out_.size() == 1) return Near("the values", out_[0], expected_()[0]);
    Orthonormal(out_[1]);
    Orthonormal(out_[2].Adjoint());
    Near("the product", ScaledColumns(out_[1], out_[0]) * out_[2], in_[0]);
  }

  // Compares values in any order. Those of a matrix that is far from normal may fail, since they are ill conditioned.
  void SameValues(const Matrix& values, const Matrix& wanted) {
    std::vector<Complex> left = wanted.elements;
    const Matrix matched(1, values.columns, [&](int64_t, int64_t k) {
      const auto nearest = std::ranges::min_element(left, {}, [&](Complex x) { return std::abs(x - values(0, k)); });
      const Complex found = *nearest;
      left.erase(nearest);
      return found;
    });
    Near("the values", values, matched, Norm(in_[0].elements));
  }

  void ConjugatePairs(const Matrix& values) {
    for (int64_t k = 0; k < values.columns; ++k) {
      const Complex value = values(0, k);
      if (value.imag() == 0) continue;
      ++k;
      Expect(value.imag() > 0 && k < values.columns && values(0, k) == std::conj(value),
             "the values are not in conjugate pairs");
    }
  }

  void Eigenvectors(const Matrix& a, const Matrix& values, const Matrix& vectors) {
    Near("the residual", a * vectors, ScaledColumns(vectors, values), Norm(a.elements) * std::sqrt(a.rows));
    for (int64_t k = 0; k < a.rows; ++k) {
      const std::vector<Complex> x = vectors.Column(k, 0, a.rows);
      Expect(std::abs(Norm(x) - 1) <= Tolerance(), "a vector's length is not 1");
      const double largest = std::abs(std::ranges::max(x, {}, [](Complex y) { return std::abs(y); }));
      const auto is_real_peak = [&](Complex y) {
        return std::abs(y.imag()) <= Tolerance() && std::abs(y) >= largest - Tolerance();
      };
      Expect(std::ranges::any_of(x, is_real_peak), "a vector's largest component is not real");
    }
  }

  void Eig() {
    const auto [left, right] = op_.attr<EigenvectorsAttr>();
    const Matrix& values = out_[0];
    if (!left && !right) SameValues(values, expected_()[0]);
    if (left) Eigenvectors(in_[0].Adjoint(), values.Adjoint().TransposedIf(true), out_[1]);
    if (right) Eigenvectors(in_[0], values, out_.back());
    const auto trace = [](const Matrix& row) {
      return row * Matrix(row.columns, 1, [](int64_t, int64_t) { return 1.0; });
    };
    Near("the sum of the values", trace(values), trace(Diagonal(in_[0])),
         Norm(in_[0].elements) * std::sqrt(values.columns));
    if (!IsComplex(type_)) ConjugatePairs(values);
  }

  void Schur() {
    const Matrix& t = out_[0];
    Expect(t.elements == Band(t, IsComplex(type_) ? 0 : 1, t.rows).elements, "the form is not triangular");
    Matrix values = Diagonal(t);
    for (int64_t k = 0; k + 1 < t.rows; ++k) {
      if (t(k + 1, k) == 0.0) continue;
      Expect(t(k, k) == t(k + 1, k + 1) && (t(k, k + 1).real() < 0) != (t(k + 1, k).real() < 0) &&
                 values(0, k).imag() == 0,
             "a 2x2 block is not in standard form");
      values(0, k).imag(std::sqrt(std::abs(t(k, k + 1))) * std::sqrt(std::abs(t(k + 1, k))));
      values(0, k + 1) = std::conj(values(0, k));
    }
    Near("the values", out_[1], values);
    if (out_.size() == 2) return SameValues(out_[1], expected_()[1]);
    Similar(in_[0], t, out_[2]);
  }

  // Errors grow far more slowly than the number of rows, so a large matrix gets no more room than one of this size.
  static constexpr int64_t kMaxCountedRows = 512;

  const Instruction& op_;
  const Type type_;
  Matrices in_;
  const Matrices out_;
  const std::function<Matrices()> expected_;
  std::string complaint_;
};

}  // namespace

absl::Status CheckResiduals(const Instruction& op, std::span<const Tensor> operands, std::span<const Tensor> results) {
  if (!std::ranges::equal(results, op.shapes(), {}, &Tensor::shape))
    return Invalid("the results have the wrong shapes");
  if (std::ranges::all_of(op.shapes(), [](const Shape& shape) { return shape.Count() == 0; })) return absl::OkStatus();
  const int batch_rank = interpreter::BatchRank(operands);
  std::vector<Tensor> interpreted;
  for (int64_t number = 0; number < Product(std::span(operands[0].shape().dims).first(batch_rank)); ++number) {
    const auto matrices = [&](std::span<const Tensor> batches) {
      return ListOf<Matrices>(batches,
                              [&](const Tensor& x) { return interpreter::MatrixAt<Complex>(x, batch_rank, number); });
    };
    const auto expected = [&] {
      if (interpreted.empty()) interpreted = EvaluateInstruction(op, operands);
      return matrices(interpreted);
    };
    const std::string complaint =
        Checker(op, operands[0].type(), matrices(operands), matrices(results), expected).Run();
    if (!complaint.empty())
      return Invalid(Name(op.opcode), " of ", operands[0].shape().ToString(), ", matrix ", number, ": ", complaint);
  }
  return absl::OkStatus();
}

}  // namespace hlofarm::compiler
