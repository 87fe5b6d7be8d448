// How the kernels with mma.sync divide up an attention. The host and the device both compile this.
#pragma once

namespace hlofarm::kernels::attention {

// The rows of one product of the tensor cores. Features are padded to a multiple of this too.
inline constexpr int kStrip = 16;
// What the gradient keeps of each query between its kernels.
inline constexpr int kRowFactsBytes = 16;

// What an array holds. The last two are both f32, and the last is multiplied at full precision.
enum class Number { kBF16, kF16, kTf32, kF32 };

constexpr int BytesOf(Number number) { return number == Number::kBF16 || number == Number::kF16 ? 2 : 4; }
constexpr int CountTiles(int length, int tile) { return (length - 1) / tile + 1; }
constexpr int Padded(int features) { return CountTiles(features, kStrip) * kStrip; }
// A row in shared memory takes an odd multiple of 16 bytes, so that eight of them lie in different banks.
constexpr int SharedRowBytes(Number number, int features) { return Padded(features) * BytesOf(number) + 16; }
// A row of a partial result has its sums, and then its largest score and its total weight.
constexpr int PartRowFloats(int value_features) { return Padded(value_features) + 4; }
// A block keeps some rows, which are queries or keys, and walks over the tiles of the other kind. Its sizes are powers
// of 2.
struct Tiling {
  int warps = 1;
  int strips = 1;  // Of each warp.
  int tile = kStrip;
  int stages = 1;  // The tiles that are in shared memory at once.
  int splits = 1;  // The blocks that share a walk.
  // The size of a tile in the table of mask_classes.cuh, or 0 if there is no table.
  int class_queries = 0;
  int class_keys = 0;
  bool starts_early = false;

  constexpr int Rows() const { return warps * strips * kStrip; }
};

}  // namespace hlofarm::kernels::attention
