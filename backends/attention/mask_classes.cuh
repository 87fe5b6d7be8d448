// A table of the tiles of scores that the mask hides wholly, in part or not at all. One kernel fills it, so that those
// of the attention can skip tiles, and need not evaluate the mask in most others.
#pragma once

#include "backends/attention/scores.cuh"

namespace hlofarm::kernels {

// The table has only the dimensions that the mask reads.
template <typename Op, int kQueryTile, int kKeyTile>
class MaskClasses {
 public:
  static __device__ TileClass At(const u8* table, int batch, int head, int query_tile, int key_tile) {
    if constexpr (!Op::kHasMask) return TileClass::kVisible;
    const s64 matrix = s64{Op::kMaskReadsBatch ? batch : 0} * kHeads + (Op::kMaskReadsHead ? head : 0);
    const s64 row = matrix * kQueryTiles + (Op::kMaskReadsQuery ? query_tile : 0);
    return static_cast<TileClass>(table[row * kKeyTiles + (Op::kMaskReadsKey ? key_tile : 0)]);
  }

  // Each block fills one entry.
  static __device__ void Fill(u8* table, auto... extras) {
    const Op op{extras...};
    const int first_key = blockIdx.x % kKeyTiles * kKeyTile;
    const int first_query = blockIdx.x / kKeyTiles % kQueryTiles * kQueryTile;
    const int matrix = blockIdx.x / kKeyTiles / kQueryTiles;
    constexpr int kRows = Op::kMaskReadsQuery ? kQueryTile : 1;
    constexpr int kColumns = Op::kMaskReadsKey ? kKeyTile : 1;
    bool has_visible = false;
    bool has_hidden = false;
    if (Op::kMaskReadsQuery && Op::kMaskReadsKey &&
        ClassInBand<Op>(first_query, first_query + kQueryTile - 1, first_key, first_key + kKeyTile - 1) ==
            TileClass::kHidden) {
      // Nothing here is visible, so the mask need not be read.
      has_hidden = true;
    } else {
#pragma unroll 4
      for (int i = threadIdx.x; i < kRows * kColumns; i += blockDim.x) {
        const bool is_visible =
            op.Mask({matrix / kHeads, matrix % kHeads, min(first_query + i / kColumns, Op::kQueries - 1),
                     min(first_key + i % kColumns, Op::kKeys - 1)});
        has_visible |= is_visible;
        has_hidden |= !is_visible;
      }
    }
    has_visible = __syncthreads_or(has_visible) != 0;
    has_hidden = __syncthreads_or(has_hidden) != 0;
    const TileClass found = !has_visible ? TileClass::kHidden : has_hidden ? TileClass::kPartial : TileClass::kVisible;
    if (threadIdx.x == 0) table[blockIdx.x] = static_cast<u8>(found);
  }

 private:
  static constexpr int kHeads = Op::kMaskReadsHead ? Op::kHeads : 1;
  static constexpr int kQueryTiles = Op::kMaskReadsQuery ? (Op::kQueries - 1) / kQueryTile + 1 : 1;
  static constexpr int kKeyTiles = Op::kMaskReadsKey ? (Op::kKeys - 1) / kKeyTile + 1 : 1;
};

}  // namespace hlofarm::kernels
