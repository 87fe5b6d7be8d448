// A pairwise array is a large element-wise function of broadcasts of much smaller ones, such as the differences between
// all pairs of points. It need never be stored, so it can be computed again in whatever form suits a reader.
#pragma once

#include <optional>

#include "compiler/ir/builder.h"

namespace hlofarm::compiler {

inline constexpr int64_t kMinPairs = 1 << 16;
// An array is small if each of its elements serves this many pairs.
inline constexpr int64_t kMinPairsOfElement = 64;
// The ops of a pairwise array must fit one kernel.
inline constexpr int kMaxPairwiseOps = 128;

// Returns the slices of `x` along `dim`, without that dimension, each computed from slices of the small arrays. Values
// that do not vary along `dim` may be large. It returns nothing if `x` is not pairwise, or if the code would be long.
//   before:  d = f32[n,m,3] subtract(broadcast(a), broadcast(b))
//   after:   d0 = f32[n,m] subtract(broadcast(slice(a)), broadcast(slice(b)))   d1 = ...   d2 = ...
std::optional<Values> UnrollPairwise(Builder& builder, Value x, int64_t dim);

// Returns the transposes of arrays with equal dimensions, each computed from the small arrays, or nothing likewise.
// Here an array is small if each of its elements serves `min_pairs` pairs.
std::optional<Values> TransposePairwise(Builder& builder, const Values& arrays, const Dims& permutation,
                                        int64_t min_pairs);

}  // namespace hlofarm::compiler
