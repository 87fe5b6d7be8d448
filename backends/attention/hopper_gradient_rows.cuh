// The small kernels before and after the main one of attention's gradient for sm_90, and the scratch that they share.
#pragma once

#include "backends/attention/hopper_schedule.cuh"
#include "backends/narrow_floats.cuh"

namespace hlofarm::kernels::hopper {

inline constexpr int kGradientGroups = 2;
inline constexpr int kGradientWarps = kGradientGroups * kWarpsInGroup;
inline constexpr int kGradientThreads = kGradientWarps * kWarpSize;

// What the main kernel needs of each query of a block. A weight is exp2((score - base) * log2(e) - shift), and the
// base is zero unless the scores are huge. The queries are so ordered that a thread finds four of its own together.
template <int kQueries>
struct alignas(16) QueryFacts {
  float bases[kQueries];
  float shifts[kQueries];
  float out_products[kQueries];  // Each is d_out . out, times the gradient's scale.

  __device__ static int PlaceOf(int query) {
    return query / 16 * 16 + query % 8 / 2 * 4 + query / 8 % 2 * 2 + query % 2;
  }
};

// One warp's share of the sums of d_q for a block of queries: 16 rows of 64, in the order of its registers.
struct WarpOfSums {
  static constexpr int kSums = kPanelColumns / 2;

  float4 vectors[kSums / 4][kWarpSize];
};

// What is unusual about some query of a block.
enum QueryFlag : u8 { kHasHugeScores = 1, kSeesHiddenKeys = 2 };

// The scratch has one element of each array for each block of queries of each head.
template <typename P>
struct GradientScratch {
  static constexpr int kQueryBlocks = CountBlocks(P::kQueries, P::kQueryBlock);
  // A block has 64 queries of two panels, or 128 of one. Either way each warpgroup sums one square of d_q.
  static constexpr int kPanels = kGradientGroups * kWgmmaRows / P::kQueryBlock;

  WarpOfSums* sums;  // This has one for each warp.
  QueryFacts<P::kQueryBlock>* facts;
  u8* flags;

  __device__ static int IndexOf(int batch, int head, int query) {
    return (batch * P::kHeads + head) * kQueryBlocks + query / P::kQueryBlock;
  }
};

// The block of queries of a small kernel's block. Neighbours take the heads of the same queries, as memory has them.
template <typename P>
__device__ Step QueriesOfBlock() {
  constexpr int kBlocks = GradientScratch<P>::kQueryBlocks;
  return {.batch = static_cast<int>(blockIdx.x / P::kHeads / kBlocks),
          .head = static_cast<int>(blockIdx.x % P::kHeads),
          .query = static_cast<int>(blockIdx.x / P::kHeads % kBlocks * P::kQueryBlock)};
}

template <HalfType kType>
__device__ void LoadEight(const float* from, float (&to)[8]) {
  *reinterpret_cast<float4*>(to) = *reinterpret_cast<const float4*>(from);
  *reinterpret_cast<float4*>(to + 4) = *reinterpret_cast<const float4*>(from + 4);
}
template <HalfType kType>
__device__ void LoadEight(const u16* from, float (&to)[8]) {
  const uint4 vector = *reinterpret_cast<const uint4*>(from);
  const u32 pairs[] = {vector.x, vector.y, vector.z, vector.w};
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const u16 bits = pairs[i / 2] >> i % 2 * 16;
    to[i] = kType == HalfType::kBF16 ? FromBF16(bits) : FromF16(bits);
  }
}

// Fills the scratch for one block of queries.
template <typename P>
__device__ void PrepareGradient(WarpOfSums* sums, QueryFacts<P::kQueryBlock>* facts, u8* flags,
                                const typename P::Out* out, const float* log_sum_exps, const float* remainders,
                                const u16* d_out) {
  constexpr int kLanesInRow = kGradientThreads / P::kQueryBlock;
  const Step block = QueriesOfBlock<P>();
  const s64 index = GradientScratch<P>::IndexOf(block.batch, block.head, block.query);
  const int row = threadIdx.x / kLanesInRow;
  const int query = min(block.query + row, P::kQueries - 1);
  WaitForEarlierKernel();
  out += P::OutStart(block.batch, query, block.head);
  d_out += P::OutGradientStart(block.batch, query, block.head);
  float product = 0;
#pragma unroll
  for (int start = 0; start < P::kValueFeatures; start += 8 * kLanesInRow) {
    const int feature = start + threadIdx.x % kLanesInRow * 8;
    if (feature >= P::kValueFeatures) break;
    alignas(16) float a[8];
    alignas(16) float b[8];
    LoadEight<P::kType>(out + feature, a);
    LoadEight<P::kType>(d_out + feature, b);
#pragma unroll
    for (int i = 0; i < 8; ++i) product = fmaf(a[i], b[i], product);
  }
  const s64 row_index = (s64{block.batch} * P::kHeads + block.head) * P::kQueries + query;
  const float log_sum_exp = log_sum_exps[row_index];
  const float remainder = remainders[row_index];
#pragma unroll
  for (int i = 0; i < WarpOfSums::kSums / 4; ++i)
    sums[index * kGradientWarps + threadIdx.x / kWarpSize].vectors[i][Lane()] = {};
#pragma unroll
  for (int lanes = 1; lanes < kLanesInRow; lanes *= 2) product += __shfl_xor_sync(kAllLanes, product, lanes);

  const bool is_modest = fabsf(log_sum_exp) <= kMaxModestScore;
  if (threadIdx.x % kLanesInRow == 0) {
    const int place = facts->PlaceOf(row);
    const bool is_query = block.query + row < P::kQueries;
    facts[index].bases[place] = is_query && !is_modest ? log_sum_exp : 0;
    facts[index].shifts[place] = is_query ? (is_modest ? log_sum_exp + remainder : remainder) * kLog2E : kInfinity;
    facts[index].out_products[place] = is_query ? product * P::kGradientScale : 0;
  }
  const bool is_huge = __syncthreads_or(!is_modest);
  const bool sees = kCanHide<P> && __syncthreads_or(SeesHiddenKeys<P>(log_sum_exp));
  if (threadIdx.x == 0) flags[index] = (is_huge ? kHasHugeScores : 0) | (sees ? kSeesHiddenKeys : 0);
}

// Stores one block of d_q.
template <typename P>
__device__ void FinishQueryGradient(const WarpOfSums* all_sums, typename P::QueryGradient* d_q) {
  __shared__ alignas(kTileAlignment) u8 staging[kGradientWarps][kStagingBytes];
  const Step block = QueriesOfBlock<P>();
  const int warp = threadIdx.x / kWarpSize;
  WaitForEarlierKernel();
  const WarpOfSums& share =
      all_sums[GradientScratch<P>::IndexOf(block.batch, block.head, block.query) * s64{kGradientWarps} + warp];
  alignas(16) float sums[WarpOfSums::kSums];
#pragma unroll
  for (int i = 0; i < WarpOfSums::kSums; i += 4) *reinterpret_cast<float4*>(sums + i) = share.vectors[i / 4][Lane()];
  const int query = block.query + warp * kWarpRows % P::kQueryBlock;
  const int feature = warp * kWarpRows / P::kQueryBlock * kPanelColumns;
  constexpr s64 kRowStride = s64{P::kHeads} * P::kFeatures;
  StoreSums<P::kType>(sums,
                      d_q + (s64{block.batch} * P::kQueries + query) * kRowStride + block.head * P::kFeatures + feature,
                      kRowStride, P::kQueries - query, P::kFeatures - feature, SharedAddress(staging[warp]));
}

}  // namespace hlofarm::kernels::hopper
