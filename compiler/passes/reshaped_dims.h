#pragma once

#include <optional>

#include "base/shape.h"

namespace hlofarm::compiler {

// Returns the place in `to` of dimension `dim` of `from`, if a reshape between the two neither splits nor merges it.
inline std::optional<int64_t> DimAfterReshape(const Dims& from, int64_t dim, const Dims& to) {
  const int64_t stride = Strides(from)[dim];
  const Dims strides = Strides(to);
  for (int64_t place = 0; place < std::ssize(to); ++place) {
    if (to[place] == from[dim] && strides[place] == stride) return place;
  }
  return std::nullopt;
}

}  // namespace hlofarm::compiler
