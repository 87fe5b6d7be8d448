#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>

#include "absl/container/inlined_vector.h"
#include "base/element_type.h"
#include "base/encoding.h"

namespace hlofarm {

// Holds either the sizes of dimensions or a list of dimension numbers.
using Dims = absl::InlinedVector<int64_t, 5>;

int64_t Product(std::span<const int64_t> values);

// The type of a dense row-major array. The readers limit its size, so Count and Bytes cannot overflow.
// Artifacts store this, so a new field must come last.
struct Shape {
  Type type = Type::kF32;
  Dims dims;
  HF_FIELDS(Shape, type, dims);

  int rank() const { return static_cast<int>(dims.size()); }
  int64_t Count() const { return Product(dims); }
  int64_t Bytes() const { return Count() * ByteWidth(type); }
  Shape WithType(Type other) const { return {other, dims}; }
  // Returns the spelling of HLO, such as "f32[2,3]".
  std::string ToString() const;
};

// Returns the row-major distance, in elements, between neighbours along each dimension.
Dims Strides(const Dims& dims);
// Returns `count` consecutive numbers, starting at `first`.
Dims Sequence(int64_t count, int64_t first = 0);
// Returns values[indices[0]], values[indices[1]], and so on.
Dims Pick(const Dims& values, const Dims& indices);
Dims InversePermutation(const Dims& permutation);
// Returns the numbers below `rank` that are not in `dims`, in order.
Dims OtherDims(int64_t rank, const Dims& dims);
Dims Join(Dims first, const Dims& second);
inline bool Contains(const Dims& values, int64_t value) { return std::ranges::find(values, value) != values.end(); }

// Both need a first argument of at least zero, and a positive second one.
inline int64_t CeilDiv(int64_t numerator, int64_t denominator) { return (numerator + denominator - 1) / denominator; }
inline int64_t RoundUp(int64_t value, int64_t multiple) { return CeilDiv(value, multiple) * multiple; }

}  // namespace hlofarm
