// What all kernels of attention know of its scores. `Op` is always the struct that definitions.h writes, which has the
// sizes and the bodies of the op in compiler/ir/attention.h.
#pragma once

#include "backends/expressions.cuh"
#include "backends/kernels.cuh"

namespace hlofarm::kernels {

// The place of a score. The bodies read memory there, so it must be in range.
struct ScoreIndex {
  int batch;
  int head;
  int query;
  int key;
};

// An array in memory that broadcasts to the scores. Its stride is 0 along the dimensions that it lacks.
template <typename T, s64 kBatchStride, s64 kHeadStride, s64 kQueryStride, s64 kKeyStride>
struct ScoreArray {
  using Element = T;
  static constexpr bool kHasBatches = kBatchStride != 0;
  static constexpr bool kHasHeads = kHeadStride != 0;
  static constexpr bool kHasQueries = kQueryStride != 0;
  static constexpr bool kHasKeys = kKeyStride != 0;

  ScoreArray() = default;
  __device__ ScoreArray(AnyPointer pointer) : data(pointer) {}
  __device__ T& operator[](ScoreIndex at) const {
    return data[at.batch * kBatchStride + at.head * kHeadStride + at.query * kQueryStride + at.key * kKeyStride];
  }

  T* data;
};

// How much of a tile of scores is visible. A tile may always be taken to be partial.
enum class TileClass : u8 { kHidden, kPartial, kVisible };

template <typename Op>
inline constexpr bool kCanHide = Op::kHasBand || Op::kHasMask;

template <typename Op>
__device__ bool IsVisible(const Op& op, ScoreIndex at) {
  bool is_visible = op.Mask(at);
  if constexpr (Op::kMinOffset > 1 - Op::kQueries) is_visible &= at.key - at.query >= Op::kMinOffset;
  if constexpr (Op::kMaxOffset < Op::kKeys - 1) is_visible &= at.key - at.query <= Op::kMaxOffset;
  return is_visible;
}

// Judges a tile by the band alone. Its ends are inclusive.
template <typename Op>
__device__ TileClass ClassInBand(int first_query, int last_query, int first_key, int last_key) {
  const int least = first_key - min(last_query, Op::kQueries - 1);
  const int most = min(last_key, Op::kKeys - 1) - first_query;
  if (most < Op::kMinOffset || least > Op::kMaxOffset) return TileClass::kHidden;
  return least >= Op::kMinOffset && most <= Op::kMaxOffset ? TileClass::kVisible : TileClass::kPartial;
}

// Whether hidden keys have any weight in a row with this largest score or log-sum-exp, which may be NaN.
template <typename Op>
__device__ bool SeesHiddenKeys(float largest) {
  constexpr float kScoreGapForZeroWeight = 104;
  return !(largest - Op::HiddenScore() >= kScoreGapForZeroWeight);
}

}  // namespace hlofarm::kernels
