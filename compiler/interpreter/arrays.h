// Functions that iterate over, copy and widen the elements of tensors.
#pragma once

#include <type_traits>
#include <vector>

#include "compiler/interpreter/element.h"

namespace hlofarm::compiler::interpreter {

// Calls `visit` with every index of an array, in row-major order.
template <typename Visit>
void ForEachIndex(const Dims& dims, Visit&& visit) {
  if (Contains(dims, 0)) return;
  Dims index(dims.size(), 0);
  while (true) {
    visit(std::as_const(index));
    int64_t dim = std::ssize(dims) - 1;
    for (; dim >= 0 && ++index[dim] == dims[dim]; --dim) index[dim] = 0;
    if (dim < 0) return;
  }
}

inline int64_t Offset(const Dims& index, const Dims& strides) {
  int64_t offset = 0;
  for (size_t dim = 0; dim < index.size(); ++dim) offset += index[dim] * strides[dim];
  return offset;
}

// The place of a box of elements in a tensor, counted in elements.
struct View {
  int64_t first = 0;
  Dims strides;
};

void CopyBox(const Dims& sizes, const Tensor& source, const View& from, Tensor& target, const View& to);
// Returns the box as a tensor of its own.
Tensor ReadBox(const Dims& sizes, const Tensor& source, const View& from);
Tensor Transposed(const Tensor& x, const Dims& permutation);
Tensor Converted(const Tensor& x, Type type);
// Returns the tensor itself if its bytes are not shared, and otherwise a copy.
inline Tensor Writable(Tensor x) { return x.unshared() ? std::move(x) : Tensor(x.shape(), x.bytes()); }

// Returns an integer element for use as an index. A u64 that is too large becomes the largest int64_t.
int64_t IndexAt(const Tensor& indices, int64_t position);
// Returns the operand index under one element of a window, or -1 for padding and for a hole of the base dilation.
int64_t WindowSource(const WindowDim& window, int64_t operand_size, int64_t position, int64_t offset);

// Calls `visit` with the place in the operand of each element of one window, or with -1 for padding.
template <typename Visit>
void ForEachInWindow(const std::vector<WindowDim>& window, const Dims& dims, const Dims& position, Visit visit) {
  Dims sizes;
  for (const WindowDim& dim : window) sizes.push_back(dim.size);
  ForEachIndex(sizes, [&](const Dims& offset) {
    int64_t place = 0;
    for (size_t dim = 0; dim < dims.size() && place >= 0; ++dim) {
      const int64_t at = WindowSource(window[dim], dims[dim], position[dim], offset[dim]);
      place = at < 0 ? -1 : place * dims[dim] + at;
    }
    visit(place);
  });
}

// Number is uint64_t for integers and pred, double for floats, or Complex for floats and complex numbers.
template <typename Number>
std::vector<Number> Widen(const Tensor& x) {
  std::vector<Number> numbers(x.shape().Count());
  const int width = ByteWidth(x.type());
  for (int64_t i = 0; i < std::ssize(numbers); ++i) {
    const Element element = Load(x.data(), width, i);
    if constexpr (std::is_same_v<Number, uint64_t>) numbers[i] = IntegerValue(x.type(), element);
    if constexpr (std::is_same_v<Number, double>) numbers[i] = FloatValue(x.type(), element);
    if constexpr (std::is_same_v<Number, Complex>) numbers[i] = ComplexValue(x.type(), element);
  }
  return numbers;
}

template <typename Number>
Tensor Narrow(const std::vector<Number>& numbers, const Shape& shape) {
  Tensor result(shape);
  const int width = ByteWidth(shape.type);
  for (int64_t i = 0; i < std::ssize(numbers); ++i) {
    Element element;
    if constexpr (std::is_same_v<Number, uint64_t>) element = ConvertElement(Type::kU64, shape.type, {numbers[i]});
    if constexpr (std::is_same_v<Number, double>) element = FloatElement(shape.type, numbers[i]);
    if constexpr (std::is_same_v<Number, Complex>) element = ComplexElement(shape.type, numbers[i]);
    Store(result.data(), width, i, element);
  }
  return result;
}

}  // namespace hlofarm::compiler::interpreter
