// Matrices in double precision, Householder reflectors, and the reading and writing of one matrix of a batch. Number is
// double or Complex throughout.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "compiler/interpreter/element.h"

namespace hlofarm::compiler::interpreter {

inline double Conjugate(double x) { return x; }
inline Complex Conjugate(Complex x) { return std::conj(x); }
// Returns the cheap magnitude by which LAPACK chooses pivots.
inline double Size(Complex x) { return std::abs(x.real()) + std::abs(x.imag()); }

// A matrix that owns its elements. A vector is one row.
template <typename Number>
struct Matrix {
  // Makes a matrix of zeros.
  Matrix(int64_t rows, int64_t columns) : rows(rows), columns(columns), elements(rows * columns) {}
  // Makes the matrix of `element(row, column)`.
  template <typename Function>
  Matrix(int64_t rows, int64_t columns, Function element) : Matrix(rows, columns) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) (*this)(i, j) = element(i, j);
    }
  }
  static Matrix Identity(int64_t rows, int64_t columns) {
    return {rows, columns, [](int64_t i, int64_t j) { return i == j ? 1.0 : 0.0; }};
  }

  Number& operator()(int64_t row, int64_t column) { return elements[row * columns + column]; }
  Number operator()(int64_t row, int64_t column) const { return elements[row * columns + column]; }
  int64_t diagonal_size() const { return std::min(rows, columns); }

  // Returns `count` elements of a column, from `first_row` down.
  std::vector<Number> Column(int64_t column, int64_t first_row, int64_t count) const {
    return Matrix(1, count, [&](int64_t, int64_t i) { return (*this)(first_row + i, column); }).elements;
  }
  Matrix TransposedIf(bool condition) const {
    return condition ? Matrix(columns, rows, [&](int64_t i, int64_t j) { return (*this)(j, i); }) : *this;
  }
  Matrix Adjoint() const {
    return {columns, rows, [&](int64_t i, int64_t j) { return Conjugate((*this)(j, i)); }};
  }
  // Reverses both the rows and the columns.
  Matrix ReversedIf(bool condition) const {
    Matrix result = *this;
    if (condition) std::ranges::reverse(result.elements);
    return result;
  }
  // Returns the Hermitian matrix that has one triangle of this one.
  Matrix Hermitian(bool lower) const {
    return {rows, columns, [&](int64_t i, int64_t j) -> Number {
              if (i == j) return std::real((*this)(i, i));
              return (i > j) == lower ? (*this)(i, j) : Conjugate((*this)(j, i));
            }};
  }
  bool IsFinite() const {
    return std::ranges::all_of(elements, [](Complex x) { return std::isfinite(x.real()) && std::isfinite(x.imag()); });
  }

  int64_t rows;
  int64_t columns;
  std::vector<Number> elements;
};

// Returns a power of two that is near the largest of the numbers. Dividing by it keeps their squares in range.
template <typename Number>
double ScaleOf(const std::vector<Number>& numbers) {
  double largest = 0;
  for (const Complex x : numbers) largest = std::max({largest, std::abs(x.real()), std::abs(x.imag())});
  return largest == 0 || std::isinf(largest) ? 1 : std::ldexp(1.0, std::ilogb(largest));
}

// Returns the Euclidean norm, without overflow or underflow on the way.
template <typename Number>
double Norm(const std::vector<Number>& numbers) {
  const double scale = ScaleOf(numbers);
  double sum = 0;
  for (const Number x : numbers) sum += std::norm(x / scale);
  return scale * std::sqrt(sum);
}

// The unitary matrix 1 - tau v v^H, where v starts with a 1 in row `first` and is zero outside its own elements.
template <typename Number>
struct Reflector {
  // Returns the reflector whose adjoint leaves only the first element of x, and makes it real. Signs are LAPACK's. It
  // rewrites x as LAPACK stores it: that element, followed by the rest of v.
  static Reflector Annihilating(std::vector<Number>& x, int64_t first) {
    Reflector reflector{first, x, 0};
    reflector.v[0] = 1;
    if (std::imag(x[0]) == 0 && std::all_of(x.begin() + 1, x.end(), [](Number y) { return y == 0.0; }))
      return reflector;
    const double scale = ScaleOf(x);
    for (Number& y : x) y /= scale;
    const double beta = -std::copysign(Norm(x), std::real(x[0]));
    reflector.tau = (beta - x[0]) / beta;
    for (size_t i = 1; i < x.size(); ++i) reflector.v[i] = x[i] /= x[0] - beta;
    x[0] = beta * scale;
    return reflector;
  }

  Reflector Adjoint() const { return {first, v, Conjugate(tau)}; }

  // Multiplies the columns of `a` from `first_column` on, from the left.
  void MultiplyLeft(Matrix<Number>& a, int64_t first_column = 0) const {
    if (tau == 0.0) return;
    std::vector<Number> along(a.columns);
    for (int64_t i = 0; i < std::ssize(v); ++i) {
      for (int64_t j = first_column; j < a.columns; ++j) along[j] += Conjugate(v[i]) * a(first + i, j);
    }
    for (int64_t i = 0; i < std::ssize(v); ++i) {
      for (int64_t j = first_column; j < a.columns; ++j) a(first + i, j) -= tau * v[i] * along[j];
    }
  }

  // Multiplies the first `rows` rows of `a` from the right.
  void MultiplyRight(Matrix<Number>& a, int64_t rows) const {
    for (int64_t i = 0; i < rows && tau != 0.0; ++i) {
      Number along = 0;
      for (int64_t j = 0; j < std::ssize(v); ++j) along += a(i, first + j) * v[j];
      for (int64_t j = 0; j < std::ssize(v); ++j) a(i, first + j) -= tau * along * Conjugate(v[j]);
    }
  }

  int64_t first;
  std::vector<Number> v;
  Number tau;
};

// Reflects column j from row k down, and the columns after it alike, and stores the reflector in its place.
template <typename Number>
Reflector<Number> EliminateColumn(Matrix<Number>& a, int64_t j, int64_t k) {
  std::vector<Number> x = a.Column(j, k, a.rows - k);
  Reflector<Number> reflector = Reflector<Number>::Annihilating(x, k);
  for (int64_t i = k; i < a.rows; ++i) a(i, j) = x[i - k];
  reflector.Adjoint().MultiplyLeft(a, j + 1);
  return reflector;
}

// Returns Q c, or Q^H c. Q is the product of the reflectors that start `offset` rows below the diagonal of `packed`.
template <typename Number>
Matrix<Number> ApplyReflectors(const Matrix<Number>& packed, const Matrix<Number>& taus, Matrix<Number> c,
                               bool adjoint = false, int64_t offset = 0) {
  for (int64_t step = 0; step < taus.columns; ++step) {
    const int64_t j = adjoint ? step : taus.columns - 1 - step;
    Reflector<Number> reflector{j + offset, packed.Column(j, j + offset, packed.rows - j - offset), taus(0, j)};
    reflector.v[0] = 1;
    (adjoint ? reflector.Adjoint() : reflector).MultiplyLeft(c);
  }
  return c;
}

// These three factor `a` in place and return the taus.
template <typename Number>
Matrix<Number> Qr(Matrix<Number>& a) {
  return {1, a.diagonal_size(), [&](int64_t, int64_t k) { return EliminateColumn(a, k, k).tau; }};
}

// `order` receives the original number of each column. A column for which `leads` holds goes before the others.
template <typename Number, typename Predicate>
Matrix<Number> PivotedQr(Matrix<Number>& a, Dims& order, Predicate leads) {
  order = Sequence(a.columns);
  return {1, a.diagonal_size(), [&](int64_t, int64_t k) {
            std::vector<double> merits;
            for (int64_t j = k; j < a.columns; ++j)
              merits.push_back(leads(order[j]) ? INFINITY : Norm(a.Column(j, k, a.rows - k)));
            const int64_t pivot = k + (std::ranges::max_element(merits) - merits.begin());
            for (int64_t i = 0; i < a.rows; ++i) std::swap(a(i, k), a(i, pivot));
            std::swap(order[k], order[pivot]);
            return EliminateColumn(a, k, k).tau;
          }};
}

template <typename Number>
Matrix<Number> Hessenberg(Matrix<Number>& a) {
  return {1, a.rows - 1, [&](int64_t, int64_t k) {
            const Reflector<Number> reflector = EliminateColumn(a, k, k + 1);
            reflector.MultiplyRight(a, a.rows);
            return reflector.tau;
          }};
}

// Returns the number of batch dimensions of an op with these operands.
inline int BatchRank(std::span<const Tensor> operands) {
  return std::max(operands.front().shape().rank(), operands.back().shape().rank()) - 2;
}

// Returns the matrix or vector with this number in a batch.
template <typename Number>
Matrix<Number> MatrixAt(const Tensor& batch, int batch_rank, int64_t number) {
  const Shape& shape = batch.shape();
  const int64_t rows = shape.rank() == batch_rank + 2 ? shape.dims[batch_rank] : 1;
  const int64_t columns = shape.dims.back();
  return {rows, columns, [&](int64_t i, int64_t j) -> Number {
            const Complex x = batch.GetComplex((number * rows + i) * columns + j);
            if constexpr (std::is_same_v<Number, double>)
              return x.real();
            else
              return x;
          }};
}

}  // namespace hlofarm::compiler::interpreter
