// The order in which blocks take their rows, and in which a block visits its tiles.
#pragma once

#include "backends/attention/mask_classes.cuh"
#include "backends/attention/products.cuh"

namespace hlofarm::kernels::attention {

// One tile of a walk, or its end.
struct Step {
  int tile = -1;
  bool is_partial = false;

  __device__ bool IsValid() const { return tile >= 0; }
};

// Visits the tiles below kTiles that are not hidden. The lanes of a warp judge 32 at a time, so they must all call it.
template <int kTiles>
class Walk {
 public:
  __device__ __forceinline__ Step Next(auto classify) {
    while (waiting_ == 0) {
      if (first_ + kWarpSize >= kTiles) return {};
      first_ += kWarpSize;
      const TileClass found = first_ + Lane() < kTiles ? classify(first_ + Lane()) : TileClass::kHidden;
      waiting_ = __ballot_sync(kAllLanes, found != TileClass::kHidden);
      partial_ = __ballot_sync(kAllLanes, found == TileClass::kPartial);
    }
    const int lane = __ffs(waiting_) - 1;
    waiting_ &= waiting_ - 1;
    return {first_ + lane, (partial_ >> lane & 1) != 0};
  }

 private:
  int first_ = -kWarpSize;
  u32 waiting_ = 0;
  u32 partial_ = 0;
};

// A block computes with each tile while it copies the next. The copies that it started before arrive with the first
// tile, which finish_copy(stage, is_first) is told of.
template <int kTiles, int kStages>
__device__ __forceinline__ void StreamTiles(auto classify, auto start_copy, auto finish_copy, auto compute) {
  static_assert(kStages == (kTiles > 1 ? 2 : 1));
  Walk<kTiles> walk;
  Step step;
  int stage = kStages - 1;
  // The first trip only starts a copy.
  while (true) {
    const Step next = walk.Next(classify);
    if (next.IsValid()) start_copy(next.tile, kStages - 1 - stage);
    CommitCopies();
    if (step.IsValid()) compute(step, stage);
    AwaitCopies<0>();
    if (!next.IsValid()) return;
    stage = kStages - 1 - stage;
    finish_copy(stage, !step.IsValid());
    __syncthreads();
    step = next;
  }
}

// Judges a tile by the band, and by the class of the tile around it in the mask's table.
template <typename Op, Tiling kTiling, int kQueryTile, int kKeyTile>
__device__ TileClass ClassOfTile(const u8* table, int batch, int head, int query_tile, int key_tile) {
  const int query = query_tile * kQueryTile;
  const int key = key_tile * kKeyTile;
  const TileClass of_band = ClassInBand<Op>(query, query + kQueryTile - 1, key, key + kKeyTile - 1);
  TileClass of_mask = Op::kHasMask ? TileClass::kPartial : TileClass::kVisible;
  if constexpr (kTiling.class_keys > 0) {
    of_mask = MaskClasses<Op, kTiling.class_queries, kTiling.class_keys>::At(
        table, batch, head, query / kTiling.class_queries, key / kTiling.class_keys);
  }
  return of_band < of_mask ? of_band : of_mask;
}

// A tile that passes the end of its dimension needs the same care as one that is partly hidden.
template <int kLength, int kTile>
__device__ TileClass WithRaggedEnd(TileClass found, int tile) {
  const bool is_ragged = kLength % kTile != 0 && tile == kLength / kTile;
  return is_ragged && found == TileClass::kVisible ? TileClass::kPartial : found;
}

// Returns an index of a tile, or the last one if the tile passes the end there.
template <int kLength, int kTile>
__device__ int InRange(int index) {
  return kLength % kTile == 0 ? index : min(index, kLength - 1);
}

// The rows of one block.
struct Work {
  int matrix;
  int tile;
};

// Blocks take as many matrices at a time as the L2 cache holds, and of those all the first tiles, then the second, and
// so on. Under a causal band, the longest walks can then start first.
template <s64 kMatrices, int kTiles, s64 kBytesOfMatrix>
__device__ Work WorkOfBlock(u32 block) {
  constexpr s64 kCacheBytes = 16 << 20;
  constexpr s64 kFitting = kBytesOfMatrix < kCacheBytes ? kCacheBytes / kBytesOfMatrix : 1;
  constexpr u32 kAtOnce = kFitting < kMatrices ? kFitting : kMatrices;
  const u32 first = block / (kAtOnce * kTiles) * kAtOnce;
  const u32 within = block % (kAtOnce * kTiles);
  const u32 count = kMatrices % kAtOnce == 0 ? kAtOnce : min(kAtOnce, static_cast<u32>(kMatrices) - first);
  return {static_cast<int>(first + within % count), static_cast<int>(within / count)};
}

// The queries of a block that walks over keys.
template <typename Op, typename Arrays, int kRows>
struct QueryBlock {
  static constexpr int kTiles = CountTiles(Op::kQueries, kRows);
  static constexpr int kGroup = Op::kHeads / Op::kKeyHeads;

  __device__ QueryBlock() {
    constexpr s64 kBytes = s64{Op::kKeys} * (Arrays::Keys::kSharedRowBytes + Arrays::Values::kSharedRowBytes);
    const Work work = WorkOfBlock<s64{Op::kBatches} * Op::kHeads, kTiles, kBytes / kGroup + 1>(blockIdx.x);
    batch = work.matrix / Op::kHeads;
    head = work.matrix % Op::kHeads;
    tile = kTiles - 1 - work.tile;
  }

  // Returns a query's place in the arrays [batch, head, query].
  __device__ s64 RowNumber(int query) const { return (s64{batch} * Op::kHeads + head) * Op::kQueries + query; }

  int batch;
  int head;
  int tile;
};

// A tile of keys in shared memory, and after it the tile of their values.
template <typename Op, typename Arrays, int kTile>
struct KeyTile {
  static constexpr int kValuesOffset = kTile * Arrays::Keys::kSharedRowBytes;
  static constexpr int kBytes = kValuesOffset + kTile * Arrays::Values::kSharedRowBytes;

  template <int kThreads>
  static __device__ void StartCopy(u8* to, u32 thread, Arrays::Keys k, Arrays::Values v, int batch, int tile,
                                   int head) {
    k.template StartCopyOfHead<kTile, kThreads, Op::kKeys>(to, thread, batch, tile * kTile, head);
    v.template StartCopyOfHead<kTile, kThreads, Op::kKeys>(to + kValuesOffset, thread, batch, tile * kTile, head);
  }
  template <int kThreads>
  static __device__ void FinishCopy(u8* to, u32 thread) {
    Arrays::Keys::template FinishCopy<kTile, kThreads>(to, thread);
    Arrays::Values::template FinishCopy<kTile, kThreads>(to + kValuesOffset, thread);
  }
};

}  // namespace hlofarm::kernels::attention
