// Multiplies a few rows by a large matrix of weights, at the speed of memory.
//
// The weights go from memory straight into the registers that the tensor cores read, as their wide operand. That works
// in either layout, because a warp may take the columns and the terms in any order. Each lane loads a *patch* of some
// terms of some columns, and the 8 x 4 patches of a warp make a *step*. A block has one tile of 8 patches' columns. Its
// warps share the steps, and so do the blocks of its cluster. Their sums are added in a fixed order.
//
// `Product` is a generated struct. It has the sizes that are used below, and functions that load and compute:
//   LoadWeights, LoadInputs   the words of memory that a patch, or the same terms of one row, are computed from
//   Weights, Inputs           the registers of those, by dot, then by column, then along the terms
//   Finish                    the epilogue of one element
#pragma once

#include "backends/expressions.cuh"
#include "backends/gemv/memory.cuh"
#include "backends/gemv/widening.cuh"
#include "backends/warp_matrices.cuh"

namespace hlofarm::kernels::gemv {

inline constexpr int kPatchesAcross = 8;
inline constexpr int kPatchesDown = 4;
inline constexpr int kRowsInMma = 8;
inline constexpr int kSumsInMma = 4;

template <typename Product>
class Block {
 public:
  __device__ explicit Block(u8* const* arrays) : arrays_(arrays) {}

  __device__ void Run() {
    LetNextKernelStart();
    if constexpr (kSplits > 1) ExpectSums();
    WaitForEarlierKernel();

#pragma unroll 1
    for (int round = 0; round < kRounds; round += kDepth) MultiplyRounds(round);
    AddOverWarps();
    AddOverBlocksAndFinish();
  }

 private:
  static constexpr int kDots = Product::kDots;
  static constexpr int kDepth = Product::kDepth;
  static constexpr int kWarps = Product::kWarps;
  static constexpr int kSplits = Product::kSplits;
  static constexpr int kPatchColumns = Product::kPatchColumns;
  static constexpr int kRegisters = Product::kRegisters;  // For the terms of one column of a patch.
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kRowTiles = (Product::kRows + kRowsInMma - 1) / kRowsInMma;
  static constexpr int kPairs = kPatchColumns / 2;
  static constexpr int kTileColumns = kPatchesAcross * kPatchColumns;
  static constexpr int kOwnColumns = kTileColumns / kSplits;  // The columns that this block finishes.
  static constexpr u32 kTiles = (Product::kColumns + kTileColumns - 1) / kTileColumns;
  static constexpr u32 kPatches = Product::kTerms / Product::kPatchTerms;
  static constexpr u32 kSteps = (kPatches + kPatchesDown - 1) / kPatchesDown;
  // In a round, each warp of the cluster takes one step.
  static constexpr int kRounds = (kSteps + kSplits * kWarps - 1) / (kSplits * kWarps);
  static constexpr int kSumsInWarp = kDots * kRowTiles * kPairs * kSumsInMma * kWarpSize;

  struct Shared {
    float of_warps[kWarps][kSumsInWarp];
    float of_blocks[kSplits][kDots][Product::kRows][kOwnColumns];
    u64 arrival;  // The barrier that waits for those.
  };

  __device__ hopper::Mbarrier Arrival() const { return {hopper::SharedAddress(&shared_.arrival)}; }

  __device__ void ExpectSums() {
    if (threadIdx.x == 0) {
      Arrival().Init(1);
      Arrival().ArriveAndExpect(sizeof(shared_.of_blocks));
      hopper::FenceBarrierInit();
    }
    ArriveInCluster();
  }

  // The last patch ends at the last column, so it may overlap the one before it.
  static __device__ u32 FirstColumnOf(u32 patch) {
    return min(patch * kPatchColumns, Product::kColumns - kPatchColumns);
  }

  __device__ u32 StepAt(int round) const { return (round * kSplits + split_) * kWarps + warp_; }
  __device__ u32 PatchAt(int round) const {
    return min(StepAt(round) * kPatchesDown + lane_ % kPatchesDown, kPatches - 1);
  }
  __device__ u32 RowAt(int row_tile) const {
    return min(row_tile * kRowsInMma + lane_ / kPatchesDown, u32{Product::kRows - 1});
  }

  // All the loads come first, so that they are in flight together.
  __device__ void MultiplyRounds(int first) {
    u32 weights[kDepth][Product::kWeightWords];
    u32 inputs[kDepth][kRowTiles][Product::kInputWords];
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      Product::LoadWeights(arrays_, matrix_, PatchAt(first + i), column_, weights[i]);
#pragma unroll
      for (int tile = 0; tile < kRowTiles; ++tile)
        Product::LoadInputs(arrays_, matrix_, PatchAt(first + i), RowAt(tile), inputs[i][tile]);
    }
    __syncwarp();  // The assembler would otherwise move each load down to its use.
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      if (kSteps % (kDepth * kSplits * kWarps) == 0 || StepAt(first + i) < kSteps)
        MultiplyStep(first + i, weights[i], inputs[i]);
    }
  }

  // Both operands of a patch past the end become zero, since either may be infinite.
  template <int kCount>
  __device__ void ClearPastEnd(int round, u32 (&registers)[kCount]) const {
    const bool is_past =
        kPatches % kPatchesDown != 0 && StepAt(round) * kPatchesDown + lane_ % kPatchesDown >= kPatches;
#pragma unroll
    for (u32& word : registers) word = is_past ? 0 : word;
  }

  __device__ void MultiplyStep(int round, const u32* weight_words, const u32 (*input_words)[Product::kInputWords]) {
    u32 w[kDots * kPatchColumns * kRegisters];
    Product::Weights(weight_words, matrix_, PatchAt(round), column_, w);
    ClearPastEnd(round, w);
#pragma unroll
    for (int tile = 0; tile < kRowTiles; ++tile) {
      u32 x[kDots * kRegisters];
      Product::Inputs(input_words[tile], matrix_, PatchAt(round), RowAt(tile), x);
      ClearPastEnd(round, x);
#pragma unroll
      for (int r = 0; r < kRegisters; r += 2) {
#pragma unroll
        for (int pair = 0; pair < kDots * kPairs; ++pair) {
          const int even = 2 * pair * kRegisters + r;
          const int input = pair / kPairs * kRegisters + r;
          const u32 a[] = {w[even], w[even + kRegisters], w[even + 1], w[even + kRegisters + 1]};
          Product::Mma(sums_[tile * kDots * kPairs + pair], a, x[input], x[input + 1]);
        }
      }
    }
  }

  // Gives each of the block's sums to the block that finishes its column.
  __device__ void AddOverWarps() {
#pragma unroll
    for (int i = 0; i < kSumsInWarp / kWarpSize; ++i)
      shared_.of_warps[warp_][i * kWarpSize + lane_] = sums_[i / kSumsInMma][i % kSumsInMma];
    __syncthreads();
    if constexpr (kSplits > 1) WaitInCluster();  // All blocks expect their sums.
#pragma unroll
    for (u32 first = 0; first < kSumsInWarp; first += kThreads) {
      const u32 place = first + threadIdx.x;
      const u32 lane = place % kWarpSize;
      const u32 sum = place / kWarpSize % kSumsInMma;
      const u32 mma = place / kWarpSize / kSumsInMma;
      const u32 row = mma / (kDots * kPairs) * kRowsInMma + lane % kPatchesDown * 2 + sum % 2;
      const u32 column = lane / kPatchesDown * kPatchColumns + mma % kPairs * 2 + sum / 2;
      if (row >= Product::kRows) continue;  // That includes the places past the last.
      float total = shared_.of_warps[0][place];
#pragma unroll
      for (int warp = 1; warp < kWarps; ++warp) total += shared_.of_warps[warp][place];
      float& slot = shared_.of_blocks[split_][mma / kPairs % kDots][row][column % kOwnColumns];
      if constexpr (kSplits > 1) {
        SendToBlock(column / kOwnColumns, slot, total, Arrival());
      } else {
        slot = total;
      }
    }
    if constexpr (kSplits > 1) {
      Arrival().Wait(0);
    } else {
      __syncthreads();
    }
  }

  __device__ void AddOverBlocksAndFinish() {
#pragma unroll 1
    for (u32 place = threadIdx.x; place < Product::kRows * kOwnColumns; place += kThreads) {
      const u32 row = place / kOwnColumns;
      const u32 in_tile = split_ * kOwnColumns + place % kOwnColumns;
      const u32 patch = tile_ * kPatchesAcross + in_tile / kPatchColumns;
      const u32 column = FirstColumnOf(patch) + in_tile % kPatchColumns;
      if (column < patch * kPatchColumns) continue;  // An earlier patch has it too.
      float totals[kDots] = {};
#pragma unroll
      for (int i = 0; i < kSplits * kDots; ++i)
        totals[i % kDots] += shared_.of_blocks[i / kDots][i % kDots][row][place % kOwnColumns];
      Product::Finish(arrays_, matrix_, row, column, totals);
    }
  }

  u8* const* const arrays_;
  Shared& shared_ = *static_cast<Shared*>(DynamicShared());
  const u32 lane_ = threadIdx.x % kWarpSize;
  const u32 warp_ = threadIdx.x / kWarpSize;
  const u32 split_ = blockIdx.x % kSplits;
  const u32 tile_ = blockIdx.x / kSplits % kTiles;
  const u32 matrix_ = blockIdx.x / kSplits / kTiles;  // Its place in a batch.
  const u32 column_ = FirstColumnOf(tile_ * kPatchesAcross + lane_ / kPatchesDown);
  float sums_[kRowTiles * kDots * kPairs][kSumsInMma] = {};
};

template <typename Product, typename... Pointers>
__device__ void Multiply(Pointers... pointers) {
  u8* const arrays[] = {static_cast<u8*>(pointers)...};
  Block<Product>(arrays).Run();
}

}  // namespace hlofarm::kernels::gemv
