// Multiplies matrices of integers. A block computes one tile of the result over one range of the terms. Sums wrap, so
// their order does not matter, and atomics give the same bits on every run.
//
// The struct `Dot` describes the problem:
//   Operand, Sum                     The type of the operands, and an unsigned type of the result's width.
//   kM, kN, kK, kResults             The sides of a matmul, and the elements of all results.
//   Lhs, Rhs, Out                    Each has kRowStride, kColumnStride, and Start(matrix) for a member of the batch.
//   kTileRows, kTileColumns, kDepth  The tile, and the terms that shared memory holds at a time. All are powers of two.
//   kThreads, kTermsInBlock          The second is a multiple of kDepth.
#pragma once

#include "backends/kernels.cuh"

namespace hlofarm::kernels {

// A block's threads form a square of at most this side over the tile. Those left over share out the terms.
inline constexpr int kMaxThreadsInLine = 16;

// Copies kLines rows or columns of an operand, by kDepth terms, to shared memory. Neighbouring threads read
// neighbouring elements. What lies past `lines` or `terms` becomes zero.
template <typename Dot, int kLines, s64 kLineStride, s64 kTermStride>
__device__ void LoadPanel(const typename Dot::Operand* from, s64 lines, s64 terms,
                          typename Dot::Sum (&panel)[Dot::kDepth][kLines + 1]) {
  constexpr int kElements = kLines * Dot::kDepth;
#pragma unroll
  for (int first = 0; first < kElements; first += Dot::kThreads) {
    const int element = first + threadIdx.x;
    if (kElements % Dot::kThreads != 0 && element >= kElements) break;
    const int line = kTermStride == 1 ? element / Dot::kDepth : element % kLines;
    const int term = kTermStride == 1 ? element % Dot::kDepth : element / kLines;
    panel[term][line] = line < lines && term < terms ? from[line * kLineStride + term * kTermStride] : 0;
  }
}

// If there are several blocks for each tile, ClearSums must have run.
template <typename Dot>
__device__ void MultiplyTiles(const typename Dot::Operand* lhs, const typename Dot::Operand* rhs,
                              typename Dot::Sum* out) {
  using Sum = Dot::Sum;
  using Lhs = Dot::Lhs;
  using Rhs = Dot::Rhs;
  using Out = Dot::Out;
  constexpr int kThreadsDown = Dot::kTileRows < kMaxThreadsInLine ? Dot::kTileRows : kMaxThreadsInLine;
  constexpr int kThreadsAcross = Dot::kTileColumns < kMaxThreadsInLine ? Dot::kTileColumns : kMaxThreadsInLine;
  constexpr int kSlices = Dot::kThreads / (kThreadsDown * kThreadsAcross);
  constexpr int kRows = Dot::kTileRows / kThreadsDown;
  constexpr int kColumns = Dot::kTileColumns / kThreadsAcross;
  constexpr s64 kTilesDown = (Dot::kM - 1) / Dot::kTileRows + 1;
  constexpr s64 kTilesAcross = (Dot::kN - 1) / Dot::kTileColumns + 1;
  constexpr s64 kParts = (Dot::kK - 1) / Dot::kTermsInBlock + 1;
  // The extra column keeps the threads that store one line in different banks.
  __shared__ Sum left[Dot::kDepth][Dot::kTileRows + 1];
  __shared__ Sum right[Dot::kDepth][Dot::kTileColumns + 1];
  __shared__ Sum totals[kSlices > 1 ? Dot::kTileRows * Dot::kTileColumns : 1];

  const s64 first_column = blockIdx.x % kTilesAcross * Dot::kTileColumns;
  const s64 first_row = blockIdx.x / kTilesAcross % kTilesDown * Dot::kTileRows;
  const s64 first_term = blockIdx.x / (kTilesAcross * kTilesDown) % kParts * Dot::kTermsInBlock;
  const s64 matrix = blockIdx.x / (kTilesAcross * kTilesDown * kParts);
  const int across = threadIdx.x % kThreadsAcross;
  const int down = threadIdx.x / kThreadsAcross % kThreadsDown;
  const int slice = threadIdx.x / (kThreadsAcross * kThreadsDown);
  lhs += Lhs::Start(matrix) + first_row * Lhs::kRowStride;
  rhs += Rhs::Start(matrix) + first_column * Rhs::kColumnStride;
  out += Out::Start(matrix) + first_row * Out::kRowStride + first_column * Out::kColumnStride;
  if constexpr (kSlices > 1) {
    for (int i = threadIdx.x; i < Dot::kTileRows * Dot::kTileColumns; i += Dot::kThreads) totals[i] = 0;
  }

  Sum sums[kRows][kColumns] = {};
  for (s64 term = first_term; term < first_term + Dot::kTermsInBlock && term < Dot::kK; term += Dot::kDepth) {
    LoadPanel<Dot, Dot::kTileRows, Lhs::kRowStride, Lhs::kColumnStride>(lhs + term * Lhs::kColumnStride,
                                                                        Dot::kM - first_row, Dot::kK - term, left);
    LoadPanel<Dot, Dot::kTileColumns, Rhs::kColumnStride, Rhs::kRowStride>(
        rhs + term * Rhs::kRowStride, Dot::kN - first_column, Dot::kK - term, right);
    __syncthreads();
#pragma unroll 4
    for (int step = slice; step < Dot::kDepth; step += kSlices) {
#pragma unroll
      for (int i = 0; i < kRows * kColumns; ++i) {
        sums[i / kColumns][i % kColumns] +=
            left[step][i / kColumns * kThreadsDown + down] * right[step][i % kColumns * kThreadsAcross + across];
      }
    }
    __syncthreads();
  }

#pragma unroll
  for (int i = 0; i < kRows * kColumns; ++i) {
    const int row = i / kColumns * kThreadsDown + down;
    const int column = i % kColumns * kThreadsAcross + across;
    Sum sum = sums[i / kColumns][i % kColumns];
    if constexpr (kSlices > 1) {
      atomicAdd(&totals[row * Dot::kTileColumns + column], sum);
      __syncthreads();
      sum = totals[row * Dot::kTileColumns + column];
    }
    if (slice != 0 || first_row + row >= Dot::kM || first_column + column >= Dot::kN) continue;
    Sum* const result = out + row * Out::kRowStride + column * Out::kColumnStride;
    if constexpr (kParts > 1) {
      atomicAdd(result, sum);
    } else {
      *result = sum;
    }
  }
}

template <typename Dot>
__device__ void ClearSums(typename Dot::Sum* out) {
  const s64 index = s64{blockIdx.x} * Dot::kThreads + threadIdx.x;
  if (index < Dot::kResults) out[index] = 0;
}

}  // namespace hlofarm::kernels
