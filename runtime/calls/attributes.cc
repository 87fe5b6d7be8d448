#include "runtime/calls/attributes.h"

#include "artifact/sizes.h"

namespace hlofarm::runtime {

bool CallBounds::Use(const artifact::Place& place, int64_t bytes) {
  if (place.buffer < 0 || place.buffer >= std::ssize(bytes_)) return false;
  if (!artifact::IsPossibleSize(place.offset) || !artifact::IsPossibleSize(bytes)) return false;
  bytes_[place.buffer] = std::max(bytes_[place.buffer], place.offset + bytes);
  return true;
}

bool CallBounds::Use(const artifact::Place& place, const Shape& shape) {
  return Use(place, artifact::CheckedBytes(shape));
}

bool CallBounds::Use(const artifact::Place& place, const Shape& shape, const Dims& strides) {
  if (!artifact::IsKnownType(shape.type) || strides.size() != shape.dims.size()) return false;
  if (!artifact::AreSizesOfAtLeast(shape.dims, 0) || !artifact::AreSizesOfAtLeast(strides, 0)) return false;
  if (Contains(shape.dims, 0)) return Use(place, 0);
  int64_t elements = 1;
  for (size_t i = 0; i < strides.size(); ++i) {
    elements = artifact::SaturatingSum(elements, artifact::SaturatingProduct(shape.dims[i] - 1, strides[i]));
  }
  return Use(place, artifact::SaturatingProduct(elements, ByteWidth(shape.type)));
}

}  // namespace hlofarm::runtime
