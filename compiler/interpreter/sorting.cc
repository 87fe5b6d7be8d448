// Sort and top-k.
#include <algorithm>
#include <list>

#include "compiler/interpreter/arrays.h"
#include "compiler/interpreter/ops.h"
#include "compiler/interpreter/scalar_function.h"

namespace hlofarm::compiler::interpreter {

Tensors Sort(const Instruction& op, const Tensors& operands) {
  if (operands[0].shape().Count() == 0) return operands;
  const int64_t dim = op.attr<SortAttr>().dim;
  Dims lines = operands[0].shape().dims;
  const Dims strides = Strides(lines);
  // A list's merge sort is stable, and stays in bounds even if the comparator is not an order at all.
  std::list<int64_t> places(std::exchange(lines[dim], 1));
  ScalarFunction comparator(*op.bodies[0]);
  const auto compare = [&](int64_t a, int64_t b) {
    for (size_t k = 0; k < operands.size(); ++k) {
      comparator.argument(2 * k) = Load(operands[k], a);
      comparator.argument(2 * k + 1) = Load(operands[k], b);
    }
    return comparator.Call()[0].low != 0;
  };
  Tensors results;
  for (const Tensor& operand : operands) results.emplace_back(operand.shape());
  ForEachIndex(lines, [&](const Dims& line) {
    const int64_t first = Offset(line, strides);
    for (int64_t i = 0; int64_t& place : places) place = first + i++ * strides[dim];
    // Asking both ways keeps equal elements in order under a comparator such as <=.
    places.sort([&](int64_t a, int64_t b) { return compare(a, b) && !compare(b, a); });
    for (size_t k = 0; k < operands.size(); ++k) {
      for (int64_t i = 0; const int64_t place : places) {
        Store(results[k], first + i++ * strides[dim], Load(operands[k], place));
      }
    }
  });
  return results;
}

Tensors TopK(const Instruction& op, const Tensor& x) {
  Tensor values(op.shapes()[0]);
  Tensor indices(op.shapes()[1]);
  if (values.shape().Count() == 0) return {values, indices};
  const int64_t length = x.shape().dims.back();
  const int64_t k = values.shape().dims.back();
  const bool largest = op.attr<TopKAttr>().largest;
  std::vector<std::pair<int64_t, int64_t>> ranked(length);
  for (int64_t row = 0; row < x.shape().Count() / length; ++row) {
    for (int64_t i = 0; i < length; ++i) {
      const int64_t key = OrderKey(x.type(), Load(x, row * length + i));
      ranked[i] = {largest ? ~key : key, i};
    }
    std::ranges::partial_sort(ranked, ranked.begin() + k);
    for (int64_t i = 0; i < k; ++i) {
      Store(values, row * k + i, Load(x, row * length + ranked[i].second));
      indices.SetInteger(row * k + i, ranked[i].second);
    }
  }
  return {values, indices};
}

}  // namespace hlofarm::compiler::interpreter
