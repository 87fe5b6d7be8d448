#include "autotune/checking/algorithms/matrix.h"

#include <algorithm>
#include <cmath>

namespace hlofarm::autotune::algorithms {

std::complex<double> Matrix::At(int64_t row, int64_t column) const {
  const int64_t position = row * columns_ + column;
  const int64_t index = is_flipped_ ? count_ - 1 - position : position;
  // The tensor's own accessor decodes floats bit by bit.
  if (elements_.type() == Type::kF32) return reinterpret_cast<const float*>(elements_.data())[index];
  if (elements_.type() == Type::kF64) return reinterpret_cast<const double*>(elements_.data())[index];
  return elements_.GetComplex(index);
}

Vector Matrix::FirstRow() const {
  Vector row;
  for (int64_t column = 0; column < columns_; ++column) row.push_back(At(0, column));
  return row;
}

Matrix Matrix::Flipped() const {
  Matrix flipped = *this;
  flipped.is_flipped_ = !is_flipped_;
  return flipped;
}

template <typename Visit>
void Matrix::ForEach(Band band, const Visit& visit) const {
  for (int64_t row = 0, end = rows(); row < end; ++row) {
    const int64_t last = std::min(row + band.highest, columns_ - 1);
    for (int64_t column = std::max<int64_t>(row + band.lowest, 0); column <= last; ++column)
      visit(row, column, At(row, column));
  }
}

Vector Matrix::Times(const Vector& x, Band band) const {
  const Vector whole = Resized(x, columns_);
  Vector y(rows());
  ForEach(band, [&](int64_t row, int64_t column, auto element) { y[row] += element * whole[column]; });
  return y;
}

Vector Matrix::AdjointTimes(const Vector& x, Band band) const {
  const Vector whole = Resized(x, rows());
  Vector y(columns_);
  ForEach(band, [&](int64_t row, int64_t column, auto element) { y[column] += std::conj(element) * whole[row]; });
  return y;
}

Vector Matrix::HermitianTimes(const Vector& x, bool lower) const {
  return Sum(Times(x, Triangle(lower)), AdjointTimes(x, StrictTriangle(lower)));
}

Vector Matrix::Reflect(const Vector& taus, Vector x, int64_t shift, bool adjoint) const {
  x.resize(rows());
  Vector v(x.size());
  for (int64_t step = 0; step < std::ssize(taus); ++step) {
    const int64_t column = adjoint ? step : std::ssize(taus) - 1 - step;
    const int64_t first = column + shift;
    std::complex<double> along;
    for (int64_t row = first; row < std::ssize(x); ++row) {
      v[row] = row == first ? 1 : At(row, column);
      along += std::conj(v[row]) * x[row];
    }
    along *= adjoint ? std::conj(taus[column]) : taus[column];
    for (int64_t row = first; row < std::ssize(x); ++row) x[row] -= along * v[row];
  }
  return x;
}

double Matrix::Norm(Band band) const {
  double sum = 0;
  ForEach(band, [&](int64_t /*row*/, int64_t /*column*/, auto element) { sum += std::norm(element); });
  return std::sqrt(sum);
}

Vector Sum(Vector a, const Vector& b) {
  for (size_t i = 0; i < a.size(); ++i) a[i] += b[i];
  return a;
}

Vector Scaled(Vector a, const Vector& b) {
  for (size_t i = 0; i < a.size(); ++i) a[i] *= b[i];
  return a;
}

Vector Conjugated(Vector x) {
  for (std::complex<double>& element : x) element = std::conj(element);
  return x;
}

Vector Resized(Vector x, int64_t size) {
  x.resize(size);
  return x;
}

double Norm(const Vector& x) {
  double sum = 0;
  for (const std::complex<double> element : x) sum += std::norm(element);
  return std::sqrt(sum);
}

}  // namespace hlofarm::autotune::algorithms
