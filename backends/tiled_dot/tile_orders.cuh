// Numbers the tiles of a dot's result, and says which parts of the operands each needs.
//
// An order has `bool Find(int number, Tile&)`, which is called with increasing numbers and fails after the last. A
// number stands for one tile of each block of a cluster. Those tiles are above each other.
#pragma once

#include "backends/kernels.cuh"

namespace hlofarm::kernels::tiled_dot {

inline constexpr int kTileRows = 128;
// The operands are loaded in squares of this side, so it is also the number of terms in a step.
inline constexpr int kSide = 64;

__device__ constexpr int CountPieces(int size, int piece) { return (size + piece - 1) / piece; }

// A block's part of the result. It may reach past the last column and past `end_row`.
struct Tile {
  int matrix;
  int row;
  int column;
  int end_row;
  int steps;
  // Only an order with kHasRangesOfTerms sets these.
  int first_term;
  int end_term;
};

// Covers some rows of one matrix in bands, and each band column by column. The tiles that run together then share their
// operands in the L2 cache.
template <typename Dot>
struct Bands {
  static constexpr int kClusterRows = kTileRows * Dot::kClusterBlocks;
  static constexpr int kAcross = CountPieces(Dot::kN, Dot::kTileColumns);

  static __device__ constexpr int CountTiles(int rows) { return CountPieces(rows, kClusterRows) * kAcross; }

  static __device__ void Place(u32 number, int first_row, int end_row, Tile& tile) {
    const u32 band = number / (Dot::kBandHeight * kAcross);
    const u32 in_band = number % (Dot::kBandHeight * kAcross);
    const u32 top = band * Dot::kBandHeight;
    const u32 height = min(Dot::kBandHeight, CountPieces(end_row - first_row, kClusterRows) - top);
    // Every other band runs backwards, and so begins with the columns that are still in the cache.
    const u32 across = band % 2 == 0 ? in_band / height : kAcross - 1 - in_band / height;
    tile.row = first_row + (top + in_band % height) * kClusterRows + blockIdx.x % Dot::kClusterBlocks * kTileRows;
    tile.column = across * Dot::kTileColumns;
    tile.end_row = end_row;
  }
};

// The order for a batch of dots.
template <typename Dot>
struct BatchOrder {
  static constexpr bool kHasRangesOfTerms = false;
  static constexpr bool kHasEmptySums = false;

  __device__ bool Find(u32 number, Tile& tile) const {
    constexpr u32 kTiles = Bands<Dot>::CountTiles(Dot::kM);
    tile.matrix = Dot::kBatch == 1 ? 0 : number / kTiles;
    tile.steps = Dot::kSteps;
    Bands<Dot>::Place(number % kTiles, 0, Dot::kM, tile);
    return number < Dot::kBatch * kTiles;
  }
};

// The order for groups of rows, each of which has its own right operand. A last group of zeros follows them.
template <typename Dot>
class GroupedRowsOrder {
 public:
  static constexpr bool kHasRangesOfTerms = false;
  static constexpr bool kHasEmptySums = true;

  __device__ explicit GroupedRowsOrder(const int* ends) : ends_(ends) {}

  __device__ bool Find(u32 number, Tile& tile) {
    for (; group_ <= Dot::kBatch; ++group_) {
      const int end_row = group_ < Dot::kBatch ? min(max(ends_[group_], first_row_), Dot::kM) : Dot::kM;
      const u32 tiles = Bands<Dot>::CountTiles(end_row - first_row_);
      if (number < first_tile_ + tiles) {
        tile.matrix = group_;
        tile.steps = group_ < Dot::kBatch ? Dot::kSteps : 0;
        Bands<Dot>::Place(number - first_tile_, first_row_, end_row, tile);
        return true;
      }
      first_tile_ += tiles;
      first_row_ = end_row;
    }
    return false;
  }

 private:
  const int* ends_;
  int group_ = 0;
  int first_row_ = 0;
  u32 first_tile_ = 0;
};

// The order for groups of terms, each of which has its own result.
template <typename Dot>
struct GroupedTermsOrder {
  static constexpr bool kHasRangesOfTerms = true;
  static constexpr bool kHasEmptySums = true;

  const int* ends;

  __device__ bool Find(u32 number, Tile& tile) const {
    if (!BatchOrder<Dot>().Find(number, tile)) return false;
    tile.first_term = tile.matrix == 0 ? 0 : min(max(ends[tile.matrix - 1], 0), Dot::kK);
    tile.end_term = min(max(ends[tile.matrix], tile.first_term), Dot::kK);
    tile.steps = CountPieces(tile.end_term - tile.first_term, kSide);
    return true;
  }
};

}  // namespace hlofarm::kernels::tiled_dot
