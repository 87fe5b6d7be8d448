// The copies before and after a call of cuSOLVER, which change the layout and keep the ops' contracts.
//
// A `Copy` has the type Number and these constants. Sizes and diagonals are those of the source.
//   kBatch, kRows, kColumns
//   kFirstDiagonal, kLastDiagonal   elements outside these diagonals become zero; the main one is 0, and upper ones
//   more kConjugates kScreens   an element that is not finite becomes zero, and sets its matrix's flag kSpoils    a
//   matrix whose flag or info is set becomes NaN
// `statuses` has the info of each matrix, and then the flag of each.
#pragma once

#include "backends/kernels.cuh"
#include "runtime/calls/small_matrices/numbers.cuh"

namespace hlofarm::kernels {

inline constexpr int kCopyThreads = 256;
inline constexpr int kTileSide = 32;

__device__ inline s64 NumberOfThread() { return static_cast<s64>(blockIdx.x) * kCopyThreads + threadIdx.x; }

// Sets each element to kScale times itself, plus kAddend.
template <s64 kCount, int kScale, int kAddend>
__device__ void MapIntegers(int* integers) {
  const s64 at = NumberOfThread();
  if (at < kCount) integers[at] = (kScale == 0 ? 0 : kScale * integers[at]) + kAddend;
}

template <typename Copy, typename Number>
__device__ Number CopyOfElement(const Number* from, s64 matrix, s64 row, s64 column, int* statuses) {
  using namespace runtime::small;
  if (column - row < Copy::kFirstDiagonal || column - row > Copy::kLastDiagonal) return Constant<Number>(0);
  if (Copy::kSpoils && (statuses[matrix] != 0 || statuses[Copy::kBatch + matrix] != 0)) return Nan<Number>();
  const Number element = from[(matrix * Copy::kRows + row) * Copy::kColumns + column];
  if (Copy::kScreens && !isfinite(LargerPart(element))) {
    statuses[Copy::kBatch + matrix] = 1;
    return Constant<Number>(0);
  }
  return Copy::kConjugates ? Conjugate(element) : element;
}

// Each thread copies one element. `from` may be `to`.
template <typename Copy>
__device__ void CopyMatrices(const typename Copy::Number* from, typename Copy::Number* to, int* statuses) {
  constexpr s64 kSize = Copy::kRows * Copy::kColumns;
  const s64 at = NumberOfThread();
  if (at >= Copy::kBatch * kSize) return;
  to[at] = CopyOfElement<Copy>(from, at / kSize, at % kSize / Copy::kColumns, at % Copy::kColumns, statuses);
}

// There is a block for each tile. `from` may be `to` if the matrices are square, since a block on or above the diagonal
// then takes the opposite tile too.
template <typename Copy>
__device__ void TransposeMatrices(const typename Copy::Number* from, typename Copy::Number* to, int* statuses) {
  constexpr s64 kDown = (Copy::kRows + kTileSide - 1) / kTileSide;
  constexpr s64 kAcross = (Copy::kColumns + kTileSide - 1) / kTileSide;
  constexpr int kTiles = Copy::kRows == Copy::kColumns ? 2 : 1;
  constexpr int kRowsAtOnce = kCopyThreads / kTileSide;
  __shared__ typename Copy::Number tiles[kTiles][kTileSide][kTileSide + 1];
  const s64 matrix = blockIdx.x / (kDown * kAcross);
  const s64 corner[] = {blockIdx.x / kAcross % kDown * kTileSide, blockIdx.x % kAcross * kTileSide};
  if (kTiles == 2 && corner[0] > corner[1]) return;
  const int x = threadIdx.x % kTileSide;
  for (int tile = 0; tile < kTiles; ++tile) {
    for (int step = 0; step < kTileSide; step += kRowsAtOnce) {
      const int y = step + threadIdx.x / kTileSide;
      const s64 row = corner[tile] + y;
      const s64 column = corner[1 - tile] + x;
      if (row >= Copy::kRows || column >= Copy::kColumns) continue;
      tiles[tile][y][x] = CopyOfElement<Copy>(from, matrix, row, column, statuses);
    }
  }
  __syncthreads();
  for (int tile = 0; tile < kTiles; ++tile) {
    for (int step = 0; step < kTileSide; step += kRowsAtOnce) {
      const int y = step + threadIdx.x / kTileSide;
      const s64 row = corner[tile] + x;
      const s64 column = corner[1 - tile] + y;
      if (row >= Copy::kRows || column >= Copy::kColumns) continue;
      to[(matrix * Copy::kColumns + column) * Copy::kRows + row] = tiles[tile][x][y];
    }
  }
}

}  // namespace hlofarm::kernels
