// Shortens rows of which only the first S::kKept sorted elements are wanted. A block holds one tile of a row in
// registers, and writes the tile's least S::kKept keys. Equal keys stay in the row's order.
#pragma once

#include "backends/sort/keys.cuh"

namespace hlofarm::kernels {

// Says which codes of a tile are selected: those below `least`, and the first `ties` from `least` to `greatest`.
template <typename Key>
struct Threshold {
  Key least;
  Key greatest;
  u32 ties;
};

// Narrows the threshold to the value of `digit` in which its last tie lies. `counts` has the number of codes within the
// threshold for each value. Returns whether all codes within it are now selected. Each warp does this for itself.
template <typename Key>
__device__ bool NarrowThreshold(const u32* counts, int digit, Threshold<Key>& threshold) {
  constexpr int kValuesPerLane = kRadix / kWarpSize;
  const int lane = static_cast<int>(threadIdx.x % kWarpSize);
  u32 of_lane = 0;
#pragma unroll
  for (int i = 0; i < kValuesPerLane; ++i) of_lane += counts[lane * kValuesPerLane + (i + lane / 4) % kValuesPerLane];
  const u32 through_lane = SumThroughLane(of_lane);
  const int group = __ffs(__ballot_sync(kAllLanes, through_lane >= threshold.ties)) - 1;
  threshold.ties -= __shfl_sync(kAllLanes, through_lane - of_lane, group);

  const u32 count = lane < kValuesPerLane ? counts[group * kValuesPerLane + lane] : 0;
  const u32 through_value = SumThroughLane(count);
  const int value = __ffs(__ballot_sync(kAllLanes, through_value >= threshold.ties)) - 1;
  threshold.ties -= __shfl_sync(kAllLanes, through_value - count, value);
  threshold.least |= static_cast<Key>(group * kValuesPerLane + value) << (digit * kDigitBits);
  threshold.greatest = threshold.least | ((Key{1} << (digit * kDigitBits)) - 1);
  return __shfl_sync(kAllLanes, count, value) == threshold.ties;
}

// `counts` has zeros for each digit. Its last column counts the codes outside the threshold, which saves a branch.
template <int kKept, typename Key, int kItems>
__device__ Threshold<Key> FindThreshold(const Key (&codes)[kItems], u32 (*counts)[kRadix + 1]) {
  Threshold<Key> threshold{0, static_cast<Key>(~Key{0}), kKept};
#pragma unroll 1
  for (int digit = sizeof(Key) - 1; digit >= 0; --digit) {
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const Key offset = codes[i] - threshold.least;
      const Key value = offset >> (digit * kDigitBits);
      atomicAdd(&counts[digit][value < kRadix ? value : kRadix], 1U);
    }
    __syncthreads();
    if (NarrowThreshold(counts[digit], digit, threshold)) break;
  }
  return threshold;
}

// Lists the slots of the tile's least codes, which it finds digit by digit.
template <int kKept, typename Key, int kItems>
__device__ void SelectByDigits(const Key (&codes)[kItems], u16 (&selected)[kKept]) {
  static_assert(kItems <= 32, "a mask has a bit for each item");
  constexpr int kHalfBits = 16;  // Two counts of a tile's keys share a word.
  __shared__ u32 counts[sizeof(Key)][kRadix + 1];
  __shared__ u32 counts_of_warps[kWarpSize];
  const u32 warp = threadIdx.x / kWarpSize;
  const u32 lane = threadIdx.x % kWarpSize;
  for (u32 i = threadIdx.x; i < sizeof(Key) * kRadix; i += blockDim.x) counts[i / kRadix][i % kRadix] = 0;
  __syncthreads();
  const Threshold<Key> threshold = FindThreshold<kKept>(codes, counts);

  u32 lesser = 0;
  u32 tied = 0;
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    if (codes[i] < threshold.least) lesser |= 1U << i;
    if (codes[i] <= threshold.greatest) tied |= 1U << i;
  }
  tied &= ~lesser;
  const u32 through_lane = SumThroughLane(__popc(lesser) | __popc(tied) << kHalfBits);
  if (lane == kWarpSize - 1) counts_of_warps[warp] = through_lane;
  __syncthreads();
  const u32 before = __shfl_sync(kAllLanes, SumThroughLane(lane < warp ? counts_of_warps[lane] : 0), kWarpSize - 1);
  u32 lesser_before = before % (1U << kHalfBits);
  u32 ties_before = before >> kHalfBits;
  // Most items are selected in no lane, and are skipped.
  u32 pending = lesser | tied;
#pragma unroll
  for (int mask = 1; mask < kWarpSize; mask *= 2) pending |= __shfl_xor_sync(kAllLanes, pending, mask);
  for (; pending != 0; pending &= pending - 1) {
    const int i = __ffs(pending) - 1;
    const bool is_lesser = (lesser >> i) % 2 != 0;
    const bool is_tied = (tied >> i) % 2 != 0;
    const u32 lesser_lanes = __ballot_sync(kAllLanes, is_lesser);
    const u32 tied_lanes = __ballot_sync(kAllLanes, is_tied);
    const u32 ties = ties_before + __popc(tied_lanes & LanesBelow());
    if (is_lesser || (is_tied && ties < threshold.ties)) {
      selected[lesser_before + __popc(lesser_lanes & LanesBelow()) + min(ties, threshold.ties)] = SlotOfItem<kItems>(i);
    }
    lesser_before += __popc(lesser_lanes);
    ties_before += __popc(tied_lanes);
  }
}

// Sorts one code of each lane with a bitonic network, and returns the one that falls to this lane.
template <typename Key>
__device__ Key SortAcrossLanes(Key code) {
  const u32 lane = threadIdx.x % kWarpSize;
#pragma unroll
  for (int sorted = 1; sorted < kWarpSize; sorted *= 2) {
#pragma unroll
    for (int distance = sorted; distance > 0; distance /= 2) {
      const Key other = __shfl_xor_sync(kAllLanes, code, distance == sorted ? 2 * sorted - 1 : distance);
      code = (other < code) == ((lane & distance) == 0) ? other : code;
    }
  }
  return code;
}

// Does the same as SelectByDigits in a third of the time, or returns false. Each warp vouches for its share of the
// selected codes with a bound from its threads' least ones. Unless the keys are ordered or tie, few codes are within
// the highest bound, and they can all be compared with each other.
template <int kWarps, int kKept, typename Key, int kItems>
__device__ bool SelectByBound(const Key (&codes)[kItems], u16 (&selected)[kKept]) {
  constexpr int kMaxCandidates = 256;
  constexpr int kShare = (kKept + kWarps - 1) / kWarps;
  if (kShare > kWarpSize / 2 || kKept > kMaxCandidates / 2) return false;
  __shared__ Key bounds[kWarps];
  __shared__ u32 count;
  __shared__ EntryOf<Key> candidates[kMaxCandidates];
  Key least = codes[0];
#pragma unroll
  for (int i = 1; i < kItems; ++i) least = codes[i] < least ? codes[i] : least;
  Key bound = SortAcrossLanes(least);
  if (threadIdx.x % kWarpSize == kShare - 1) bounds[threadIdx.x / kWarpSize] = bound;
  if (threadIdx.x == 0) count = 0;
  __syncthreads();
  bound = bounds[0];
#pragma unroll
  for (int warp = 1; warp < kWarps; ++warp) bound = bounds[warp] > bound ? bounds[warp] : bound;

  u32 own = 0;
#pragma unroll
  for (int i = 0; i < kItems; ++i) own += codes[i] <= bound ? 1 : 0;
  u32 next = own > 0 ? atomicAdd(&count, own) : 0;
  if (own > 0 && next + own <= kMaxCandidates) {
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (codes[i] <= bound) candidates[next++] = EntryOf<Key>::Of(codes[i], SlotOfItem<kItems>(i));
    }
  }
  __syncthreads();
  if (count > kMaxCandidates) return false;
  for (u32 i = threadIdx.x; i < count; i += kWarps * kWarpSize) {
    const EntryOf<Key> candidate = candidates[i];
    int rank = 0;
    for (u32 other = 0; other < count; ++other) rank += candidates[other] < candidate ? 1 : 0;
    if (rank < kKept) selected[rank] = candidate.place();
  }
  return true;
}

// Each row of the output has S::kKept elements for each tile, but no more for the last tile than it has keys.
template <typename S>
__device__ void SelectInTiles(const KeyOf<S>* keys, const u32* __restrict__ payload, KeyOf<S>* __restrict__ out_keys,
                              u32* __restrict__ out_payload) {
  using Key = KeyOf<S>;
  constexpr int kTile = S::kThreads * S::kItems;
  constexpr int kTiles = (S::kLength + kTile - 1) / kTile;
  constexpr int kLastTile = S::kLength - (kTiles - 1) * kTile;
  constexpr int kOutLength = (kTiles - 1) * S::kKept + (kLastTile < S::kKept ? kLastTile : S::kKept);
  __shared__ u16 selected[S::kKept];
  const s64 row = blockIdx.x / kTiles;
  const int tile = static_cast<int>(blockIdx.x % kTiles);
  const int size = tile + 1 < kTiles ? kTile : kLastTile;

  // A missing key has the greatest code and comes last, so it is selected only after all the others.
  const Key* const own = keys + row * S::kLength + tile * kTile + SlotOfItem<S::kItems>(0);
  Key codes[S::kItems];
  if (size == kTile) {
#pragma unroll
    for (int i = 0; i < S::kItems; ++i) codes[i] = CodeOf<S>(own[i * kWarpSize]);
  } else {
    const int remaining = size - SlotOfItem<S::kItems>(0);
#pragma unroll
    for (int i = 0; i < S::kItems; ++i) codes[i] = i * kWarpSize < remaining ? own[i * kWarpSize] : 0;
#pragma unroll
    for (int i = 0; i < S::kItems; ++i) codes[i] = i * kWarpSize < remaining ? CodeOf<S>(codes[i]) : ~Key{0};
  }
  if (!SelectByBound<S::kThreads / kWarpSize>(codes, selected)) SelectByDigits(codes, selected);
  __syncthreads();

  for (int i = static_cast<int>(threadIdx.x); i < min(size, S::kKept); i += S::kThreads) {
    CopyElement<S>(keys, payload, row, tile * kTile + selected[i], out_keys, out_payload,
                   row * kOutLength + tile * S::kKept + i);
  }
}

}  // namespace hlofarm::kernels
