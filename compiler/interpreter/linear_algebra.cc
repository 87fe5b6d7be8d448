// The textbook factorisations and solves, in double precision, with LAPACK's choices of sign and pivot.
#include <algorithm>
#include <cmath>
#include <limits>

#include "compiler/interpreter/iterations.h"
#include "compiler/interpreter/ops.h"

namespace hlofarm::compiler::interpreter {
namespace {

// The upper factor is the transpose of the lower factor of the transpose.
template <typename Number>
Matrix<Number> LowerCholesky(Matrix<Number> a) {
  bool positive = true;
  for (int64_t j = 0; j < a.rows; ++j) {
    for (int64_t i = j; i < a.rows; ++i) {
      Number rest = a(i, j);
      for (int64_t k = 0; k < j; ++k) rest -= a(i, k) * Conjugate(a(j, k));
      if (i == j) positive &= std::real(rest) > 0;
      a(i, j) = i == j ? std::sqrt(std::real(rest)) : rest / std::real(a(j, j));
    }
  }
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int64_t j = 0; j < a.rows; ++j) {
      if (j > i || !positive) a(i, j) = j > i ? 0 : std::numeric_limits<double>::quiet_NaN();
    }
  }
  return a;
}

// x op(a) = b is solved as op(a)^T x^T = b^T.
template <typename Number>
Matrix<Number> TriangularSolve(const TriangularSolveAttr& attr, Matrix<Number> a, Matrix<Number> b) {
  const bool transposed = (attr.transpose_a != Transposition::kNone) == attr.left_side;
  const bool lower = attr.lower != transposed;
  a = a.TransposedIf(transposed);
  b = b.TransposedIf(!attr.left_side);
  const auto entry = [&](int64_t i, int64_t j) {
    return attr.transpose_a == Transposition::kAdjoint ? Conjugate(a(i, j)) : a(i, j);
  };
  for (int64_t step = 0; step < a.rows; ++step) {
    const int64_t i = lower ? step : a.rows - 1 - step;
    for (int64_t k = lower ? 0 : i + 1; k < (lower ? i : a.rows); ++k) {
      for (int64_t j = 0; j < b.columns; ++j) b(i, j) -= entry(i, k) * b(k, j);
    }
    for (int64_t j = 0; j < b.columns && !attr.unit_diagonal; ++j) b(i, j) /= entry(i, i);
  }
  return b.TransposedIf(!attr.left_side);
}

template <typename Number>
Results Lu(Matrix<Number> a) {
  Matrix<Complex> swaps(1, a.diagonal_size());
  for (int64_t k = 0; k < a.diagonal_size(); ++k) {
    int64_t pivot = k;
    for (int64_t i = k + 1; i < a.rows; ++i) {
      if (Size(a(i, k)) > Size(a(pivot, k))) pivot = i;
    }
    swaps(0, k) = static_cast<double>(pivot);
    for (int64_t j = 0; j < a.columns; ++j) std::swap(a(k, j), a(pivot, j));
    for (int64_t i = k + 1; i < a.rows; ++i) {
      if (a(k, k) != 0.0) a(i, k) /= a(k, k);
      for (int64_t j = k + 1; j < a.columns; ++j) a(i, j) -= a(i, k) * a(k, j);
    }
  }
  return {AsComplex(a), swaps};
}

// The upper triangle is reduced from its last column, so it is the lower triangle of the reversed matrix.
template <typename Number>
Results Tridiagonal(bool lower, Matrix<Number> a) {
  a = a.ReversedIf(!lower);
  const int64_t n = a.rows;
  Matrix<Number> h = a.Hermitian(/*lower=*/true);
  const Matrix<Number> taus = Hessenberg(h);
  for (int64_t k = 0; k < n; ++k) h(k, k) = std::real(h(k, k));
  Results results{Matrix<Complex>(n, n, [&](int64_t i, int64_t j) { return i < j ? a(i, j) : h(i, j); }),
                  Matrix<Complex>(1, n, [&](int64_t, int64_t k) { return h(k, k); }),
                  Matrix<Complex>(1, n - 1, [&](int64_t, int64_t k) { return h(k + 1, k); }), AsComplex(taus)};
  for (Matrix<Complex>& result : results) result = result.ReversedIf(!lower);
  return results;
}

// Row i of `band` holds three elements. They start in column i - 1, until its first has been eliminated.
template <typename Number>
Results TridiagonalSolve(const std::vector<Matrix<Number>>& operands) {
  Matrix<Number> b = operands[3];
  const int64_t n = b.rows;
  Matrix<Number> band(n, 3, [&](int64_t i, int64_t k) { return i + k > n ? 0.0 : operands[k](0, i); });
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t k = 0; k < 3; ++k) band(i, k) = k < 2 ? band(i, k + 1) : 0.0;
    if (i + 1 == n) break;
    const bool swaps = Size(band(i + 1, 0)) > Size(band(i, 0));
    const Number factor = swaps ? band(i, 0) / band(i + 1, 0) : band(i + 1, 0) / band(i, 0);
    for (Matrix<Number>* side : {&band, &b}) {
      for (int64_t j = 0; j < side->columns; ++j) {
        if (swaps) std::swap((*side)(i, j), (*side)(i + 1, j));
        (*side)(i + 1, j) -= factor * (*side)(i, j);
      }
    }
  }
  for (int64_t i = n - 1; i >= 0; --i) {
    if (band(i, 0) == 0.0) return {};
    for (int64_t j = 0; j < b.columns; ++j) {
      for (int64_t k = 1; k < 3 && i + k < n; ++k) b(i, j) -= band(i, k) * b(i + k, j);
      b(i, j) /= band(i, 0);
    }
  }
  return {AsComplex(b)};
}

// Computes the results for one matrix of the batch.
template <typename Number>
Results Solve(const Instruction& op, const Tensors& operands, int64_t number) {
  auto in = ListOf<std::vector<Matrix<Number>>>(
      operands, [&](const Tensor& x) { return MatrixAt<Number>(x, BatchRank(operands), number); });
  Matrix<Number>& a = in[0];
  using enum Opcode;
  switch (op.opcode) {
    case kCholesky: {
      const bool upper = !op.attr<CholeskyAttr>().lower;
      return {AsComplex(LowerCholesky(a.TransposedIf(upper)).TransposedIf(upper))};
    }
    case kTriangularSolve: return {AsComplex(TriangularSolve(op.attr<TriangularSolveAttr>(), a, in[1]))};
    case kTridiagonalSolve: return TridiagonalSolve(in);
    case kLu: return Lu(a);
    case kHessenberg:
    case kQr: {
      const Matrix<Number> taus = op.opcode == kQr ? Qr(a) : Hessenberg(a);
      return {AsComplex(a), AsComplex(taus)};
    }
    case kPivotedQr: {
      Dims order;
      const Matrix<Number> taus = PivotedQr(a, order, [&](int64_t column) { return in[1](0, column) != 0.0; });
      const Matrix<Complex> from_one(1, a.columns, [&](int64_t, int64_t k) { return order[k] + 1.0; });
      return {AsComplex(a), from_one, AsComplex(taus)};
    }
    case kHouseholderProduct:
      return {AsComplex(ApplyReflectors(a, in[1], Matrix<Number>::Identity(a.rows, a.columns)))};
    case kApplyReflectors: {
      const auto [left_side, adjoint] = op.attr<ReflectorsAttr>();
      if (left_side) return {AsComplex(ApplyReflectors(a, in[1], in[2], adjoint))};
      return {AsComplex(ApplyReflectors(a, in[1], in[2].Adjoint(), !adjoint).Adjoint())};
    }
    case kTridiagonal: return Tridiagonal(op.attr<TriangleAttr>().lower, a);
    case kEigh: return Eigh(a.Hermitian(op.attr<TriangleAttr>().lower));
    case kEig: return Eig(op.attr<EigenvectorsAttr>(), a);
    case kSchur: return Schur(op.attr<EigenvectorsAttr>(), a);
    case kSvd: return Svd(op.attr<SvdAttr>().vectors, a);
    default: HF_FATAL(Name(op.opcode), " is not linear algebra");
  }
}

}  // namespace

Tensors LinearAlgebra(const Instruction& op, const Tensors& operands) {
  auto tensors = ListOf<Tensors>(op.shapes(), [](const Shape& shape) { return Tensor(shape); });
  if (std::ranges::all_of(op.shapes(), [](const Shape& shape) { return shape.Count() == 0; })) return tensors;
  const int64_t count = Product(std::span(operands[0].shape().dims).first(BatchRank(operands)));
  const auto solve = IsComplex(operands[0].type()) ? Solve<Complex> : Solve<double>;
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  for (int64_t number = 0; number < count; ++number) {
    const Results results = solve(op, operands, number);
    for (size_t k = 0; k < tensors.size(); ++k) {
      const int64_t each = tensors[k].shape().Count() / count;
      for (int64_t i = 0; i < each; ++i) {
        tensors[k].SetComplex(number * each + i, results.empty() ? Complex(kNan, kNan) : results[k].elements[i]);
      }
    }
  }
  return tensors;
}

}  // namespace hlofarm::compiler::interpreter
