// The textbook factorisations and solves, in double precision, with LAPACK's choices of sign and pivot.
#include <algorithm>
#include <cmath>
#include <limits>

#include "compiler/interpreter/arrays.h"
#include "compiler/interpreter/ops.h"

namespace hlofarm::compiler::interpreter {
namespace {

double Conjugate(double x) { return x; }
Complex Conjugate(Complex x) { return std::conj(x); }

// A view of one matrix of a batch.
template <typename Number>
struct Matrix {
  Number* data;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;

  Number& operator()(int64_t row, int64_t column) const { return data[row * row_stride + column * column_stride]; }
  Matrix TransposedIf(bool condition) const {
    return condition ? Matrix{data, columns, rows, column_stride, row_stride} : *this;
  }
};

template <typename Number>
Matrix<Number> MatrixAt(std::vector<Number>& batch, const Shape& shape, int64_t number) {
  const int64_t rows = shape.dims[shape.rank() - 2];
  const int64_t columns = shape.dims.back();
  return {batch.data() + number * rows * columns, rows, columns, columns, 1};
}

// The upper factor is the transpose of the lower factor of the transpose.
template <typename Number>
void LowerCholesky(Matrix<Number> a) {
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
}

// x op(a) = b is solved as op(a)^T x^T = b^T.
template <typename Number>
void TriangularSolve(const TriangularSolveAttr& attr, Matrix<Number> a, Matrix<Number> b) {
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
}

template <typename Number>
void Lu(Matrix<Number> a, uint64_t* swaps) {
  const auto size = [](Number x) { return std::abs(std::real(x)) + std::abs(std::imag(x)); };
  for (int64_t k = 0; k < std::min(a.rows, a.columns); ++k) {
    int64_t pivot = k;
    for (int64_t i = k + 1; i < a.rows; ++i) {
      if (size(a(i, k)) > size(a(pivot, k))) pivot = i;
    }
    swaps[k] = pivot;
    for (int64_t j = 0; j < a.columns; ++j) std::swap(a(k, j), a(pivot, j));
    for (int64_t i = k + 1; i < a.rows; ++i) {
      if (a(k, k) != 0.0) a(i, k) /= a(k, k);
      for (int64_t j = k + 1; j < a.columns; ++j) a(i, j) -= a(i, k) * a(k, j);
    }
  }
}

// Multiplies the columns of `a` from `first` on by 1 - tau v v^H, where v is 1 followed by what lies below (k, k).
template <typename Number>
void Reflect(Matrix<Number> reflectors, int64_t k, Number tau, Matrix<Number> a, int64_t first) {
  for (int64_t j = first; j < a.columns; ++j) {
    Number along = a(k, j);
    for (int64_t i = k + 1; i < a.rows; ++i) along += Conjugate(reflectors(i, k)) * a(i, j);
    a(k, j) -= tau * along;
    for (int64_t i = k + 1; i < a.rows; ++i) a(i, j) -= tau * along * reflectors(i, k);
  }
}

template <typename Number>
void Qr(Matrix<Number> a, Number* taus) {
  for (int64_t k = 0; k < std::min(a.rows, a.columns); ++k) {
    const Number alpha = a(k, k);
    double below = 0;
    for (int64_t i = k + 1; i < a.rows; ++i) below = std::hypot(below, std::abs(a(i, k)));
    if (below == 0 && std::imag(alpha) == 0) continue;
    const double beta = -std::copysign(std::hypot(below, std::abs(alpha)), std::real(alpha));
    taus[k] = (beta - alpha) / beta;
    a(k, k) = beta;
    for (int64_t i = k + 1; i < a.rows; ++i) a(i, k) /= alpha - beta;
    Reflect(a, k, Conjugate(taus[k]), a, k + 1);
  }
}

template <typename Number>
Tensors LinearAlgebraIn(const Instruction& op, const Tensors& operands) {
  const Shape& shape = operands[0].shape();
  const Shape& first = op.shapes().front();
  const Shape& last = op.shapes().back();
  const int64_t count = first.Count() == 0 ? 0 : Product(std::span(shape.dims).first(shape.rank() - 2));
  std::vector<Number> a = Widen<Number>(operands[0]);
  switch (op.opcode) {
    case Opcode::kCholesky:
      for (int64_t i = 0; i < count; ++i) {
        LowerCholesky(MatrixAt(a, shape, i).TransposedIf(!op.attr<CholeskyAttr>().lower));
      }
      return {Narrow(a, first)};
    case Opcode::kTriangularSolve: {
      std::vector<Number> b = Widen<Number>(operands[1]);
      for (int64_t i = 0; i < count; ++i) {
        TriangularSolve(op.attr<TriangularSolveAttr>(), MatrixAt(a, shape, i), MatrixAt(b, first, i));
      }
      return {Narrow(b, first)};
    }
    case Opcode::kLu: {
      std::vector<uint64_t> swaps(last.Count());
      for (int64_t i = 0; i < count; ++i) Lu(MatrixAt(a, shape, i), swaps.data() + i * last.dims.back());
      return {Narrow(a, first), Narrow(swaps, last)};
    }
    case Opcode::kQr: {
      std::vector<Number> taus(last.Count());
      for (int64_t i = 0; i < count; ++i) Qr(MatrixAt(a, shape, i), taus.data() + i * last.dims.back());
      return {Narrow(a, first), Narrow(taus, last)};
    }
    case Opcode::kHouseholderProduct: {
      const std::vector<Number> taus = Widen<Number>(operands[1]);
      const int64_t each = operands[1].shape().dims.back();
      std::vector<Number> q(first.Count());
      for (int64_t i = 0; i < count; ++i) {
        const Matrix<Number> product = MatrixAt(q, first, i);
        for (int64_t k = 0; k < std::min(product.rows, product.columns); ++k) product(k, k) = 1;
        for (int64_t k = each - 1; k >= 0; --k) Reflect(MatrixAt(a, shape, i), k, taus[i * each + k], product, k);
      }
      return {Narrow(q, first)};
    }
    default: HF_FATAL(Name(op.opcode), " is not linear algebra");
  }
}

}  // namespace

Tensors LinearAlgebra(const Instruction& op, const Tensors& operands) {
  return IsComplex(operands[0].type()) ? LinearAlgebraIn<Complex>(op, operands) : LinearAlgebraIn<double>(op, operands);
}

}  // namespace hlofarm::compiler::interpreter
