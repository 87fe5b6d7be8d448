// Decides which blocks of scores an attention kernel for sm_90 visits, and in what order. One warp does that, and loads
// the operands. It tells the other warpgroups of each block by a Step in shared memory.
//
// `P` extends the struct that definitions.h writes with a HopperTiling, the types of the results, and these:
//   mask_classes     The table of mask_classes.cuh, for blocks of kQueryBlock by kKeyBlock.
//   kIsScaled        Whether a score is its product times kScale, which is positive. Otherwise kScale is 1.
//   kIsPlain         Whether that holds, there is no dropout, and d_product is d_score times kGradientScale.
//                    Otherwise kGradientScale is 1.
#pragma once

#include "backends/attention/hopper_tiles.cuh"
#include "backends/attention/mask_classes.cuh"

namespace hlofarm::kernels::hopper {

// How a grid shares out the tiles of all heads. A tile of a lower rank is taken to be at least as much work.
enum class TileOrder {
  kByHeads,       // The tiles of a head run at the same time, so they share its operands in the cache.
  kInPairs,       // Likewise, but a block takes a long tile and then a short one, which evens out a triangle.
  kLongestFirst,  // This evens out few tiles. Every other round goes through the blocks backwards.
};

template <TileOrder kOrder, int kHeads, int kRanks>
struct TileSchedule {
  static constexpr int kPairs = CountBlocks(kRanks, 2);

  int head;
  int rank;

  __device__ static int Rounds() {
    if constexpr (kOrder == TileOrder::kInPairs) return 2 * CountBlocks(kHeads * kPairs, gridDim.x);
    return CountBlocks(kHeads * kRanks, gridDim.x);
  }

  // Finds this block's tile of a round, and returns whether it has one.
  __device__ bool Find(u32 round) {
    const bool is_odd = round % 2 == 1;
    if constexpr (kOrder == TileOrder::kInPairs) {
      const u32 pair = round / 2 * gridDim.x + blockIdx.x;
      head = pair / kPairs;
      rank = is_odd ? kRanks - 1 - pair % kPairs : pair % kPairs;
      if (is_odd && rank < kPairs) return false;
    } else if constexpr (kOrder == TileOrder::kLongestFirst) {
      const u32 tile = round * gridDim.x + (is_odd ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
      head = tile % kHeads;
      rank = tile / kHeads;
    } else {
      const u32 tile = round * gridDim.x + blockIdx.x;
      head = tile / kRanks;
      rank = tile % kRanks;
    }
    return head < kHeads && rank < kRanks;
  }
};

// A block of scores, by its first query and key. The flags take the low bits of the key, which would be zero.
struct alignas(16) Step {
  enum Flag {
    kFirst = 1,  // It is the first of its tile.
    kLast = 2,
    kEdge = 4,   // Its scores need the general treatment, as they do if some are hidden.
    kEmpty = 8,  // It has no scores, and only finishes the step before it.
    kStop = 16,
    kAllFlags = 31,
  };

  int batch;
  int head;
  int query;
  int key_and_flags;

  __device__ int key() const { return key_and_flags & ~kAllFlags; }
  __device__ bool Is(Flag flag) const { return (key_and_flags & flag) != 0; }

  // The shuffle lets the compiler see that a warp takes each branch on a flag together.
  __device__ static Step Read(u32 address) {
    Step step = InShared<Step>(address);
    step.key_and_flags = __shfl_sync(kAllLanes, step.key_and_flags, 0);
    return step;
  }
};

// Classifies the block that starts at this query and key.
template <typename P>
__device__ TileClass ClassOfBlock(const P& op, int batch, int head, int query, int key) {
  const TileClass by_band = ClassInBand<P>(query, query + P::kQueryBlock - 1, key, key + P::kKeyBlock - 1);
  if (by_band == TileClass::kHidden) return by_band;
  const TileClass by_mask = MaskClasses<P, P::kQueryBlock, P::kKeyBlock>::At(
      op.mask_classes, batch, head, query / P::kQueryBlock, key / P::kKeyBlock);
  return by_mask == TileClass::kVisible ? by_band : by_mask;
}

// Whether the offset `base + constant` from a query to a key is in the band. Each edge costs one comparison.
template <typename P>
__device__ bool IsInBand(int base, int constant) {
  return (P::kMinOffset <= 1 - P::kQueries || P::kMinOffset - base <= constant) &&
         (P::kMaxOffset >= P::kKeys - 1 || P::kMaxOffset - base >= constant);
}

// The bodies must not read an extra out of range. A block that ends with the array needs no check.
template <typename P>
__device__ ScoreIndex IndexInRange(const Step& step, int query, int key) {
  return {step.batch, step.head, P::kQueries % P::kQueryBlock == 0 ? query : min(query, P::kQueries - 1),
          P::kKeys % P::kKeyBlock == 0 ? key : min(key, P::kKeys - 1)};
}

// The gradient must round a score as the forward kernel did, because one unit in a huge score's last place matters.
template <typename P>
__device__ float ScoreOf(const P& op, float product, ScoreIndex at) {
  return P::kIsScaled ? __fmul_rn(product, P::kScale) : op.Score(product, at);
}

// The blocks, of `kSize` elements in all, that have any of the elements from `first` to `last`. There is at least one.
template <int kSize, int kBlock>
struct BlockRange {
  int begin = 0;
  int end = CountBlocks(kSize, kBlock);

  __device__ void Narrow(int first, int last) {
    begin = min(max(first, 0), kSize - 1) / kBlock;
    end = max(min(max(last, 0), kSize - 1) / kBlock, begin) + 1;
  }
};

// Calls `emit(index, flags)` for each index below `count` that `class_of(index)` does not call hidden. If all are, the
// tile still needs its results, so one is emitted as an edge. The lanes of the warp classify 32 indices at a time.
template <typename ClassOf, typename Emit>
__device__ void ForEachStep(int count, ClassOf class_of, Emit emit) {
  int base = -kWarpSize;
  u32 wanted = 0;
  u32 edges = 0;
  const auto find_more = [&] {
    while (wanted == 0 && base + kWarpSize < count) {
      base += kWarpSize;
      const TileClass kind = base + Lane() < count ? class_of(base + Lane()) : TileClass::kHidden;
      wanted = __ballot_sync(kAllLanes, kind != TileClass::kHidden);
      edges = __ballot_sync(kAllLanes, kind != TileClass::kVisible);
    }
    return wanted != 0;
  };
  if (!find_more()) wanted = 1;
  for (int flags = Step::kFirst; wanted != 0; flags = 0) {
    const int bit = __ffs(wanted) - 1;
    const int index = base + bit;
    if (edges >> bit & 1) flags |= Step::kEdge;
    wanted &= wanted - 1;
    emit(index, find_more() ? flags : flags | Step::kLast);
  }
}

}  // namespace hlofarm::kernels::hopper
