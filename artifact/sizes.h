// Arithmetic on sizes that come from a file, and so may have any value.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/shape.h"

namespace hlofarm::artifact {

// This is beyond any memory, yet small enough that a few such sizes add up without overflow.
inline constexpr int64_t kImpossibleSize = int64_t{1} << 60;

inline bool IsPossibleSize(int64_t value) { return value >= 0 && value < kImpossibleSize; }

inline bool AreSizesOfAtLeast(const Dims& values, int64_t least) {
  return std::ranges::all_of(values, [&](int64_t value) { return value >= least && IsPossibleSize(value); });
}

// These two take numbers from 0 to kImpossibleSize, and their results stop there.
inline int64_t SaturatingSum(int64_t a, int64_t b) { return std::min(a + b, kImpossibleSize); }
inline int64_t SaturatingProduct(int64_t a, int64_t b) {
  return b != 0 && a >= kImpossibleSize / b ? kImpossibleSize : a * b;
}

inline bool IsKnownType(Type type) { return static_cast<size_t>(type) < AllTypes().size(); }

// Returns the size of an array, or kImpossibleSize if no array can have that shape.
inline int64_t CheckedBytes(const Shape& shape) {
  if (!IsKnownType(shape.type) || !AreSizesOfAtLeast(shape.dims, 0)) return kImpossibleSize;
  int64_t bound = ByteWidth(shape.type);
  for (const int64_t size : shape.dims) bound = SaturatingProduct(bound, std::max<int64_t>(size, 1));
  return IsPossibleSize(bound) ? shape.Bytes() : kImpossibleSize;
}

}  // namespace hlofarm::artifact
