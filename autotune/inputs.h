// The operands that a region's candidates are checked and timed on. They follow from the region alone, so the worker
// that makes the reference and the one that measures agree on them without sending them.
#pragma once

#include <cmath>
#include <optional>
#include <vector>

#include "compiler/interpreter/element.h"
#include "compiler/ir/computation.h"

namespace hlofarm {

// Floats have both signs, unless a logarithm, a root or a division needs them positive, and are scaled so that a dot's
// sums are near 1. Indices are valid.
class SeededInputs {
 public:
  // The first element of `nan_operand`, if there is one, is NaN.
  SeededInputs(const Computation& region, std::optional<int> nan_operand);

  // An operand is this array over and over, but for its first element. The length is a prime, or the operand's own.
  const Tensor& period(int operand) const { return periods_[operand]; }
  interpreter::Element At(int operand, int64_t position) const;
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
  std::vector<std::vector<double>> floats_;  // The periods' values.
  std::optional<int> nan_operand_;
};

// The float operands that the two sides of a region's first dot or convolution come from.
std::vector<int> OperandsOfContraction(const Computation& region);

}  // namespace hlofarm
