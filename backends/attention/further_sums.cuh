// The sums of a gradient beside those of the queries, keys and values.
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
  static __device__ __forceinline__ void AddToMemory(
      const Sum& sum, ScoreIndex at, bool is_valid,
      typename Sum::Element term) {  // NOLINT(readability-redundant-typename)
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

}  // namespace hlofarm::kernels::attention
