// Products of matrices with vectors, in complex f64. They let a check test an equation between matrices on a random
// vector, in time that is linear in their size.
#pragma once

#include <complex>
#include <limits>
#include <vector>

#include "base/tensor.h"

namespace hlofarm::autotune::algorithms {

using Vector = std::vector<std::complex<double>>;

// The diagonals of a matrix that count. Diagonal d holds the elements whose column is their row plus d.
struct Band {
  int64_t lowest = -std::numeric_limits<int32_t>::max();
  int64_t highest = std::numeric_limits<int32_t>::max();
};
inline Band Triangle(bool lower) { return lower ? Band{.highest = 0} : Band{.lowest = 0}; }
inline Band StrictTriangle(bool lower) { return lower ? Band{.highest = -1} : Band{.lowest = 1}; }

// One matrix of an operand or a result. A vector is a matrix with one row.
class Matrix {
 public:
  Matrix(Tensor elements, int64_t columns)
      : elements_(std::move(elements)), count_(elements_.shape().Count()), columns_(columns) {}

  int64_t rows() const { return count_ / columns_; }
  int64_t columns() const { return columns_; }
  std::complex<double> At(int64_t row, int64_t column) const;
  Vector FirstRow() const;
  // Returns the matrix with its rows and its columns in reverse order.
  Matrix Flipped() const;

  // A vector that is too short counts as filled with zeros.
  Vector Times(const Vector& x, Band band = {}) const;
  Vector AdjointTimes(const Vector& x, Band band = {}) const;
  // Multiplies by the Hermitian matrix of which this holds one triangle.
  Vector HermitianTimes(const Vector& x, bool lower) const;
  // Multiplies by the product of the reflectors that LAPACK stores in the columns, or by its adjoint. The leading 1 of
  // each lies `shift` rows below the diagonal.
  Vector Reflect(const Vector& taus, Vector x, int64_t shift = 0, bool adjoint = false) const;
  // Returns the Frobenius norm.
  double Norm(Band band = {}) const;

 private:
  template <typename Visit>
  void ForEach(Band band, const Visit& visit) const;

  Tensor elements_;
  int64_t count_;
  int64_t columns_;
  bool is_flipped_ = false;
};

// These work element by element. The second vector may be longer.
Vector Sum(Vector a, const Vector& b);
Vector Scaled(Vector a, const Vector& b);
Vector Conjugated(Vector x);

Vector Resized(Vector x, int64_t size);
double Norm(const Vector& x);

}  // namespace hlofarm::autotune::algorithms
