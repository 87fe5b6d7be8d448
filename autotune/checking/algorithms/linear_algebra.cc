// Checks factorizations and solves by their residuals on a random vector. Factors are not unique, so none is ever
// compared with another's element by element.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "absl/strings/str_format.h"
#include "autotune/checking/algorithms/families.h"
#include "autotune/checking/algorithms/matrix.h"
#include "autotune/checking/error_bounds.h"

namespace hlofarm::autotune::algorithms {
namespace {

using enum Opcode;

constexpr int64_t kElementsInSampledMatrices = 1 << 16;
constexpr int64_t kMinMatrices = 2;
constexpr int64_t kMaxMatrices = 64;
// A residual may have this many roundings, times the root of the matrix's size. That of an iteration may have as many
// times the size itself, which is the threshold of LAPACK's own tests.
constexpr double kRoundings = 64;
// Pivots are chosen by the sum of a number's parts, and by norms of columns that are only updated.
constexpr double kMaxMultiplier = 1.001 * std::numbers::sqrt2;
constexpr double kMaxRiseOfPivots = 1.05;

std::vector<double> RealParts(const Vector& x) {
  return compiler::ListOf<std::vector<double>>(x, [](Complex element) { return element.real(); });
}

// Checks the results for one matrix of a batch. The op must outlive it.
class MatrixChecker {
 public:
  MatrixChecker(const compiler::Instruction& op, std::vector<Matrix> operands, std::vector<Matrix> results,
                double unit_roundoff)
      : op_(op), in_(std::move(operands)), out_(std::move(results)), a_(in_[0]) {
    const bool iterates = op.opcode == kEig || op.opcode == kEigh || op.opcode == kSchur || op.opcode == kSvd;
    const auto [shorter, longer] = std::ranges::minmax({a_.rows(), a_.columns()});
    tolerance_ = kRoundings * unit_roundoff * (std::sqrt(longer) + (iterates ? static_cast<double>(shorter) : 0));
  }

  Fault Run() && {
    static_assert(CountOps(compiler::kAlgorithm) == 21, "add a check for the new op");
    switch (op_.opcode) {
      case kApplyReflectors: ApplyReflectors(op_.attr<compiler::ReflectorsAttr>()); break;
      case kCholesky: Cholesky(op_.attr<compiler::CholeskyAttr>().lower); break;
      case kEig: Eig(op_.attr<compiler::EigenvectorsAttr>()); break;
      case kEigh: Eigh(op_.attr<compiler::TriangleAttr>().lower); break;
      case kHessenberg: Hessenberg(); break;
      case kHouseholderProduct: HouseholderProduct(); break;
      case kLu: Lu(); break;
      case kPivotedQr: PivotedQr(); break;
      case kQr: Qr(x_, out_[1].FirstRow()); break;
      case kSchur: Schur(); break;
      case kSvd: Svd(); break;
      case kTriangularSolve: TriangularSolve(op_.attr<compiler::TriangularSolveAttr>()); break;
      case kTridiagonal: Tridiagonal(op_.attr<compiler::TriangleAttr>().lower); break;
      case kTridiagonalSolve: TridiagonalSolve(); break;
      default: HF_FATAL(Name(op_.opcode), " is not linear algebra");
    }
    return std::move(fault_);
  }

 private:
  // Every element has magnitude 1, so a matrix times the vector is about as long as the matrix's Frobenius norm.
  static Vector Probe(int64_t size) {
    Random random(size);
    Vector x(size);
    std::ranges::generate(x, [&] { return std::polar(1.0, std::numbers::pi * random.Real()); });
    return x;
  }

  void Expect(bool holds, std::string_view fault) {
    if (!holds && !fault_) fault_ = fault;
  }

  void ExpectEqual(std::string_view equation, Vector left, const Vector& right, double scale) {
    for (size_t i = 0; i < left.size(); ++i) left[i] -= right[i];
    const double residual = Norm(left) / scale;
    Expect(residual <= tolerance_, absl::StrFormat("%s has a residual of %.2g, where %.2g is allowed",
                                                   std::string(equation), residual, tolerance_));
  }

  void ExpectOrthonormalColumns(const Matrix& q) {
    const Vector x = Probe(q.columns());
    ExpectEqual("Q^H Q = I", q.AdjointTimes(q.Times(x)), x, Norm(x));
  }

  void ExpectUnitary(const Matrix& reflectors, const Vector& taus, int64_t shift) {
    const Vector x = Probe(reflectors.rows());
    ExpectEqual("Q^H Q = I", reflectors.Reflect(taus, reflectors.Reflect(taus, x, shift), shift, /*adjoint=*/true), x,
                Norm(x));
  }

  // The traces of a matrix and of its square are those sums of its eigenvalues.
  void ExpectEigenvalues(const Vector& values) {
    Complex trace;
    Complex trace_of_square;
    for (int64_t i = 0; i < a_.rows(); ++i) {
      trace += a_.At(i, i);
      for (int64_t j = 0; j < a_.rows(); ++j) trace_of_square += a_.At(i, j) * a_.At(j, i);
    }
    const Vector squares = Scaled(values, values);
    const double norm = a_.Norm();
    ExpectEqual("sum(w) = tr(A)", {std::reduce(values.begin(), values.end())}, {trace}, norm);
    ExpectEqual("sum(w^2) = tr(A^2)", {std::reduce(squares.begin(), squares.end())}, {trace_of_square}, norm * norm);
  }

  void Cholesky(bool lower) {
    const Matrix& factor = out_[0];
    const Band band = Triangle(lower);
    const Vector product =
        lower ? factor.Times(factor.AdjointTimes(x_, band), band) : factor.AdjointTimes(factor.Times(x_, band), band);
    ExpectEqual("L L^H = A", product, a_.HermitianTimes(x_, lower), a_.Norm());
  }

  void TriangularSolve(const compiler::TriangularSolveAttr& attr) {
    const Band band = attr.unit_diagonal ? StrictTriangle(attr.lower) : Triangle(attr.lower);
    const auto times = [&](const Vector& v) {
      using enum compiler::Transposition;
      const Vector product = attr.transpose_a == kNone      ? a_.Times(v, band)
                             : attr.transpose_a == kAdjoint ? a_.AdjointTimes(v, band)
                                                            : Conjugated(a_.AdjointTimes(Conjugated(v), band));
      return attr.unit_diagonal ? Sum(product, v) : product;
    };
    const Vector x = Probe(in_[1].columns());
    ExpectEqual(attr.left_side ? "A X = B" : "X A = B",
                attr.left_side ? times(out_[0].Times(x)) : out_[0].Times(times(x)), in_[1].Times(x), in_[1].Norm());
  }

  void TridiagonalSolve() {
    const Matrix& b = in_[3];
    const Vector x = Probe(b.columns());
    const Vector solved = out_[0].Times(x);
    Vector product = Scaled(solved, in_[1].FirstRow());
    for (int64_t i = 1; i < b.rows(); ++i) {
      product[i] += in_[0].At(0, i) * solved[i - 1];
      product[i - 1] += in_[2].At(0, i - 1) * solved[i];
    }
    ExpectEqual("A X = B", product, b.Times(x), b.Norm());
  }

  void Lu() {
    const Matrix& factors = out_[0];
    const std::vector<double> swaps = RealParts(out_[1].FirstRow());
    Vector swapped = a_.Times(x_);
    for (int64_t column = 0; column < std::ssize(swaps); ++column) {
      const auto pivot = static_cast<int64_t>(swaps[column]);
      if (pivot < column || pivot >= a_.rows()) return Expect(false, "a pivot is out of range");
      std::swap(swapped[column], swapped[pivot]);
    }
    for (int64_t row = 1; row < a_.rows(); ++row) {
      for (int64_t column = 0; column < std::min(row, a_.columns()); ++column)
        Expect(std::norm(factors.At(row, column)) <= kMaxMultiplier * kMaxMultiplier,
               "a pivot is not the largest of its column");
    }
    const Vector upper = factors.Times(x_, Triangle(/*lower=*/false));
    // The error grows with the elements of U.
    ExpectEqual("L U = P A", Sum(factors.Times(upper, StrictTriangle(/*lower=*/true)), upper), swapped,
                a_.Norm() + factors.Norm());
  }

  // `permuted` is the probe in the order of the factored columns.
  void Qr(const Vector& permuted, const Vector& taus) {
    const Matrix& factors = out_[0];
    ExpectEqual("Q R = A", factors.Reflect(taus, factors.Times(permuted, Triangle(/*lower=*/false))), a_.Times(x_),
                a_.Norm());
    ExpectUnitary(factors, taus, /*shift=*/0);
  }

  void PivotedQr() {
    Vector permuted;
    std::vector<bool> is_taken(a_.columns());
    for (const double number : RealParts(out_[1].FirstRow())) {
      const auto column = static_cast<int64_t>(number) - 1;
      if (column < 0 || column >= a_.columns() || is_taken[column])
        return Expect(false, "the pivots are no permutation");
      is_taken[column] = true;
      permuted.push_back(x_[column]);
    }
    const Vector taus = out_[2].FirstRow();
    Qr(permuted, taus);
    const double noise = tolerance_ * std::abs(out_[0].At(0, 0));
    for (int64_t i = 1; i < std::ssize(taus); ++i) {
      Expect(std::abs(out_[0].At(i, i)) <= kMaxRiseOfPivots * std::abs(out_[0].At(i - 1, i - 1)) + noise,
             "the diagonal of R rises");
    }
  }

  void HouseholderProduct() {
    ExpectEqual("Q = H1 H2...", out_[0].Times(x_), a_.Reflect(in_[1].FirstRow(), x_), Norm(x_));
  }

  void ApplyReflectors(const compiler::ReflectorsAttr& attr) {
    const Matrix& c = in_[2];
    const Vector x = Probe(c.columns());
    const auto reflect = [&](Vector v) {
      return a_.Reflect(in_[1].FirstRow(), std::move(v), /*shift=*/0, attr.adjoint);
    };
    ExpectEqual(attr.left_side ? "Y = Q C" : "Y = C Q", out_[0].Times(x),
                attr.left_side ? reflect(c.Times(x)) : c.Times(reflect(x)), c.Norm());
  }

  void Hessenberg() {
    const Matrix& factors = out_[0];
    const Vector taus = out_[1].FirstRow();
    ExpectEqual("Q H = A Q", factors.Reflect(taus, factors.Times(x_, {.lowest = -1}), /*shift=*/1),
                a_.Times(factors.Reflect(taus, x_, /*shift=*/1)), a_.Norm());
    ExpectUnitary(factors, taus, /*shift=*/1);
  }

  // Reversing the rows and the columns turns the form for an upper triangle into that for a lower one.
  void Tridiagonal(bool lower) {
    const auto as_lower = [&](const Matrix& matrix) { return lower ? matrix : matrix.Flipped(); };
    const Matrix factors = as_lower(out_[0]);
    const Vector beside = as_lower(out_[2]).FirstRow();
    const Vector taus = as_lower(out_[3]).FirstRow();
    Vector product = Scaled(x_, as_lower(out_[1]).FirstRow());
    for (size_t i = 0; i < beside.size(); ++i) {
      product[i] += beside[i] * x_[i + 1];
      product[i + 1] += beside[i] * x_[i];
    }
    ExpectEqual("Q T = A Q", factors.Reflect(taus, product, /*shift=*/1),
                as_lower(a_).HermitianTimes(factors.Reflect(taus, x_, /*shift=*/1), /*lower=*/true), a_.Norm());
    ExpectUnitary(factors, taus, /*shift=*/1);
  }

  void Eigh(bool lower) {
    const Matrix& vectors = out_[0];
    const Vector values = out_[1].FirstRow();
    ExpectEqual("V W = A V", vectors.Times(Scaled(x_, values)), a_.HermitianTimes(vectors.Times(x_), lower), a_.Norm());
    ExpectOrthonormalColumns(vectors);
    Expect(std::ranges::is_sorted(RealParts(values)), "the values do not ascend");
  }

  void Svd() {
    const Vector values = out_[0].FirstRow();
    Expect(std::ranges::is_sorted(RealParts(values), std::greater()) && values.back().real() >= 0,
           "the values do not descend towards zero");
    ExpectEqual("|S| = |A|", {Norm(values)}, {a_.Norm()}, a_.Norm());
    if (out_.size() == 1) return;
    const Matrix& right = out_[2];
    ExpectEqual("U S V^H = A", out_[1].Times(Scaled(values, right.Times(x_))), a_.Times(x_), a_.Norm());
    ExpectOrthonormalColumns(out_[1]);
    const Vector y = Probe(right.rows());
    ExpectEqual("V^H V = I", right.Times(right.AdjointTimes(y)), y, Norm(y));
  }

  void Eig(const compiler::EigenvectorsAttr& attr) {
    const Vector values = out_[0].FirstRow();
    ExpectEigenvalues(values);
    if (attr.left) {
      ExpectEqual("U W^H = A^H U", out_[1].Times(Scaled(x_, Conjugated(values))), a_.AdjointTimes(out_[1].Times(x_)),
                  a_.Norm());
    }
    if (attr.right)
      ExpectEqual("V W = A V", out_.back().Times(Scaled(x_, values)), a_.Times(out_.back().Times(x_)), a_.Norm());
    for (const Matrix& vectors : std::span(out_).subspan(1))
      ExpectEqual("|V|^2 = n", {vectors.Norm()}, {Norm(x_)}, Norm(x_));
  }

  void Schur() {
    const Matrix& triangle = out_[0];
    // A real matrix keeps a block of 2 x 2 for each pair of complex values.
    const Band band{.lowest = IsComplex(op_.shapes()[0].type) ? 0 : -1};
    ExpectEigenvalues(out_[1].FirstRow());
    ExpectEqual("|T| = |A|", {triangle.Norm(band)}, {a_.Norm()}, a_.Norm());
    if (out_.size() == 2) return;
    ExpectEqual("Z T = A Z", out_[2].Times(triangle.Times(x_)), a_.Times(out_[2].Times(x_)), a_.Norm());
    ExpectOrthonormalColumns(out_[2]);
  }

  const compiler::Instruction& op_;
  const std::vector<Matrix> in_;
  const std::vector<Matrix> out_;
  const Matrix& a_;  // The first operand.
  const Vector x_ = Probe(a_.columns());
  double tolerance_ = 0;
  Fault fault_;
};

}  // namespace

Fault CheckLinearAlgebra(const compiler::Computation& computation, const compiler::Instruction& op, Arrays& arrays) {
  const Shape& first = computation.shape(op.operands[0]);
  const int64_t batch = Product(std::span(first.dims).first(BatchRank(op, first)));
  const int64_t wanted = std::clamp(kElementsInSampledMatrices / (first.Count() / batch), kMinMatrices, kMaxMatrices);
  for (const int64_t number : SampleNumbers(batch, wanted)) {
    const auto line_in = [&](const Shape& shape) {
      return Line{number * (shape.Count() / batch), shape.Count() / batch};
    };
    std::vector<Matrix> operands;
    for (const Shape& shape : computation.ShapesOf(op.operands))
      operands.emplace_back(arrays.Operand(static_cast<int>(operands.size()), line_in(shape)), shape.dims.back());
    std::vector<Matrix> results;
    for (const Shape& shape : op.shapes())
      results.emplace_back(arrays.Result(static_cast<int>(results.size()), line_in(shape)), shape.dims.back());
    const Fault fault =
        MatrixChecker(op, std::move(operands), std::move(results), UnitRoundoff(RealType(first.type))).Run();
    if (fault) return Cat("in matrix ", number, ", ", *fault);
  }
  return std::nullopt;
}

}  // namespace hlofarm::autotune::algorithms
