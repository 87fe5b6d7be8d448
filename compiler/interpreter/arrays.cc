#include "compiler/interpreter/arrays.h"

#include <algorithm>
#include <limits>

namespace hlofarm::compiler::interpreter {

void CopyBox(const Dims& sizes, const Tensor& source, const View& from, Tensor& target, const View& to) {
  if (Contains(sizes, 0)) return;
  const int width = ByteWidth(source.type());
  Dims rows = sizes;
  while (!rows.empty() && rows.back() == 1) rows.pop_back();
  const int64_t length = rows.empty() ? 1 : rows.back();
  const int64_t from_step = rows.empty() ? 1 : from.strides[rows.size() - 1];
  const int64_t to_step = rows.empty() ? 1 : to.strides[rows.size() - 1];
  if (!rows.empty()) rows.pop_back();
  ForEachIndex(rows, [&](const Dims& row) {
    const std::byte* in = source.data() + (from.first + Offset(row, from.strides)) * width;
    std::byte* out = target.data() + (to.first + Offset(row, to.strides)) * width;
    if (from_step == 1 && to_step == 1) {
      std::memcpy(out, in, length * width);
      return;
    }
    for (int64_t i = 0; i < length; ++i) CopyElement(out + i * to_step * width, in + i * from_step * width, width);
  });
}

Tensor ReadBox(const Dims& sizes, const Tensor& source, const View& from) {
  Tensor result(Shape{source.type(), sizes});
  CopyBox(sizes, source, from, result, {0, Strides(sizes)});
  return result;
}

Tensor Transposed(const Tensor& x, const Dims& permutation) {
  if (std::ranges::is_sorted(permutation)) return x;
  return ReadBox(Pick(x.shape().dims, permutation), x, {0, Pick(Strides(x.shape().dims), permutation)});
}

Tensor Converted(const Tensor& x, Type type) {
  if (x.type() == type) return x;
  Tensor result(x.shape().WithType(type));
  const int64_t count = x.shape().Count();
  for (int64_t i = 0; i < count; ++i) Store(result, i, ConvertElement(x.type(), type, Load(x, i)));
  return result;
}

int64_t IndexAt(const Tensor& indices, int64_t position) {
  const int64_t index = indices.GetInteger(position);
  return index < 0 && !IsSigned(indices.type()) ? std::numeric_limits<int64_t>::max() : index;
}

int64_t WindowSource(const WindowDim& window, int64_t operand_size, int64_t position, int64_t offset) {
  const int64_t dilated = position * window.stride + offset * window.window_dilation - window.pad_low;
  if (dilated < 0 || dilated % window.base_dilation != 0) return -1;
  return dilated / window.base_dilation < operand_size ? dilated / window.base_dilation : -1;
}

}  // namespace hlofarm::compiler::interpreter
