// The decompositions that iterate, for Number being double or Complex.
#pragma once

#include <vector>

#include "compiler/interpreter/matrix.h"

namespace hlofarm::compiler::interpreter {

// An op's results for one matrix, in order. There are none if the op failed for it.
using Results = std::vector<Matrix<Complex>>;

template <typename Number>
Matrix<Complex> AsComplex(const Matrix<Number>& a) {
  return {a.rows, a.columns, a};
}

// Divides the matrix by its ScaleOf, and returns that.
template <typename Number>
double Normalize(Matrix<Number>& a) {
  const double scale = ScaleOf(a.elements);
  for (Number& x : a.elements) x /= scale;
  return scale;
}

// Returns the places of the keys in ascending order.
inline Dims AscendingOrder(const std::vector<double>& keys) {
  Dims order = Sequence(std::ssize(keys));
  std::ranges::sort(order, {}, [&](int64_t place) { return std::pair(keys[place], place); });
  return order;
}

// eigenvalues.cc
template <typename Number>
Results Eig(const EigenvectorsAttr& attr, Matrix<Number> a);
template <typename Number>
Results Eigh(Matrix<Number> hermitian);
template <typename Number>
Results Schur(const EigenvectorsAttr& attr, Matrix<Number> a);

// singular_values.cc
template <typename Number>
Results Svd(SingularVectors vectors, Matrix<Number> a);

}  // namespace hlofarm::compiler::interpreter
