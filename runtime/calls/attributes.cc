#include "runtime/calls/attributes.h"

#include "artifact/sizes.h"

namespace hlofarm {

bool CallBounds::Use(const Place& place, int64_t bytes) {
  if (place.buffer < 0 || place.buffer >= std::ssize(bytes_)) return false;
  if (!IsPossibleSize(place.offset) || !IsPossibleSize(bytes)) return false;
  bytes_[place.buffer] = std::max(bytes_[place.buffer], place.offset + bytes);
  return true;
}

bool CallBounds::Use(const Place& place, const Shape& shape) { return Use(place, CheckedBytes(shape)); }

bool CallBounds::Use(const Place& place, const Shape& shape, const Dims& strides) {
  if (!IsKnownType(shape.type) || strides.size() != shape.dims.size()) return false;
  if (!AreSizesOfAtLeast(shape.dims, 0) || !AreSizesOfAtLeast(strides, 0)) return false;
  if (Contains(shape.dims, 0)) return Use(place, 0);
  int64_t elements = 1;
  for (size_t i = 0; i < strides.size(); ++i) {
    elements = SaturatingSum(elements, SaturatingProduct(shape.dims[i] - 1, strides[i]));
  }
  return Use(place, SaturatingProduct(elements, ByteWidth(shape.type)));
}

}  // namespace hlofarm
