#pragma once

#include <cmath>
#include <optional>
#include <vector>

#include "compiler/interpreter/element.h"
#include "compiler/ir/computation.h"

namespace hlofarm::autotune {

// The operands that a computation's candidates are checked and timed on. They follow from the computation alone, so the
// worker that samples the reference and the one that measures agree on them without sending them. Thread-safe.
//
// Floats have both signs, unless a logarithm, a root or a division needs them positive. They are scaled so that a dot's
// sums are near 1. Indices are valid. Those of an algorithm come from algorithms/algorithms.h.
class SeededInputs {
 public:
  // The first element of `nan_operand`, if there is one, is NaN.
  SeededInputs(const compiler::Computation& computation, std::optional<int> nan_operand);

  // An operand repeats this array, except perhaps in its first element. Its length is prime, in elements or in
  // matrices, or is the operand's own.
  const Tensor& period(int operand) const { return periods_[operand]; }
  compiler::interpreter::Element At(int operand, int64_t position) const;
  // Calls `visit(i, number)` for `count` elements of a float operand, `stride` apart.
  template <typename Visit>
  void ForEachFloat(int operand, int64_t first, int64_t stride, int64_t count, const Visit& visit) const {
    const std::vector<double>& numbers = floats_[operand];
    const int64_t length = std::ssize(numbers);
    const int64_t step = stride % length;
    for (int64_t i = 0, place = first % length; i < count; ++i, place += place + step < length ? step : step - length)
      visit(i, numbers[place]);
    if (first == 0 && operand == nan_operand_) visit(0, NAN);
  }

 private:
  std::vector<Tensor> periods_;
  std::vector<std::vector<double>> floats_;  // The periods of the float operands, as doubles.
  std::optional<int> nan_operand_;
};

// Returns the float operands that feed the two sides of the computation's first dot or convolution.
std::vector<int> OperandsOfContraction(const compiler::Computation& computation);

}  // namespace hlofarm::autotune
