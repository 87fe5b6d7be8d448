#include "base/shape.h"

#include <functional>
#include <numeric>

#include "absl/strings/str_join.h"

namespace hlofarm {

std::string Shape::ToString() const { return Cat(Name(type), "[", absl::StrJoin(dims, ","), "]"); }

int64_t Product(std::span<const int64_t> values) {
  return std::accumulate(values.begin(), values.end(), int64_t{1}, std::multiplies());
}

Dims Strides(const Dims& dims) {
  Dims strides(dims.size(), 1);
  for (size_t i = dims.size(); i > 1; --i) strides[i - 2] = strides[i - 1] * dims[i - 1];
  return strides;
}

Dims Sequence(int64_t count, int64_t first) {
  Dims values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

Dims Pick(const Dims& values, const Dims& indices) {
  Dims picked;
  for (const int64_t index : indices) picked.push_back(values[index]);
  return picked;
}

Dims InversePermutation(const Dims& permutation) {
  Dims inverse(permutation.size());
  for (size_t i = 0; i < permutation.size(); ++i) inverse[permutation[i]] = static_cast<int64_t>(i);
  return inverse;
}

Dims OtherDims(int64_t rank, const Dims& dims) {
  Dims others;
  for (int64_t dim = 0; dim < rank; ++dim) {
    if (!Contains(dims, dim)) others.push_back(dim);
  }
  return others;
}

Dims Join(Dims first, const Dims& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace hlofarm
