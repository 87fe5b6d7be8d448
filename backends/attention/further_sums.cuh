// The sums of a gradient beside those of the queries, keys and values, and the kernels before and after such sums.
#pragma once

#include "backends/attention/products.cuh"
#include "backends/attention/scores.cuh"

namespace hlofarm::kernels::attention {

// Adds a warp's terms to an op's further sums. A sum that lacks a dimension of the scores must start at zero, and so
// must any other if tiles are skipped. All lanes must call each function.
template <typename Op, int kOwnRows>
class FurtherSums {
 public:
  static constexpr int kRoom = Op::kFurtherSums > 0 ? Op::kFurtherSums : 1;

  // The terms of a score that is not valid must be zero.
  __device__ __forceinline__ void Add(const Op& op, int own_row, ScoreIndex at, bool is_valid, const float* terms) {
    op.ForEachSum([&]<typename Sum>(const Sum& sum, int number) {
      if constexpr (Sum::kHasKeys) {
        AddToMemory(sum, at, is_valid, terms[number]);
      } else {
        of_rows_[number][own_row] += terms[number];
      }
    });
  }

  __device__ __forceinline__ void FinishRow(const Op& op, int own_row, ScoreIndex at, bool is_valid) {
    op.ForEachSum([&]<typename Sum>(const Sum& sum, int number) {
      if constexpr (!Sum::kHasKeys)
        AddToMemory(sum, at, is_valid && LaneInQuad() == 0, SumOfQuad(of_rows_[number][own_row]));
    });
  }

 private:
  template <typename Sum>
  static __device__ __forceinline__ void AddToMemory(const Sum& sum, ScoreIndex at, bool is_valid,
                                                     typename Sum::Element term) {
    if constexpr (!Sum::kHasQueries) {
      for (int distance = 4; distance < kWarpSize; distance *= 2) term += __shfl_xor_sync(kAllLanes, term, distance);
    }
    if (!is_valid || (!Sum::kHasQueries && Quad() > 0)) return;
    if constexpr ((Sum::kHasBatches || Op::kBatches == 1) && (Sum::kHasHeads || Op::kHeads == 1) && Sum::kHasQueries) {
      sum[at] = term;
    } else {
      atomicAdd(&sum[at], term);
    }
  }

  double of_rows_[kRoom][kOwnRows] = {};
};

__device__ inline s64 ThreadInGrid() { return s64{blockIdx.x} * blockDim.x + threadIdx.x; }

// In these kernels, each thread takes four elements.
template <s64 kCount>
__device__ void ClearWords(float* words) {
  if (const s64 first = 4 * ThreadInGrid(); first + 4 <= kCount) {
    *reinterpret_cast<Four*>(words + first) = {};
  } else {
    for (s64 i = first; i < kCount; ++i) words[i] = 0;
  }
}

// Adds up arrays that lie one after another.
template <typename Part, int kParts, s64 kCount, Number kNumber>
__device__ void AddParts(const Part* parts, u8* result) {
  Unrolled<4>([&](int turn) {
    const s64 i = (s64{blockIdx.x} * 4 + turn) * blockDim.x + threadIdx.x;
    if (i >= kCount) return;
    Part sum = 0;
#pragma unroll 8
    for (int part = 0; part < kParts; ++part) sum += parts[part * kCount + i];
    if constexpr (BytesOf(kNumber) == sizeof(float)) {
      reinterpret_cast<float*>(result)[i] = sum;
    } else {
      reinterpret_cast<u16*>(result)[i] = NarrowPair<kNumber>(sum, 0);
    }
  });
}

}  // namespace hlofarm::kernels::attention
