// Multiplies matrices of 16-bit floats on sm_90a, and applies a generated epilogue to the sums.
//
// A block takes one tile after another. Its last warp loads the operands into a ring of stages. Its first two
// warpgroups multiply, and leave their sums in shared memory. The warps between run the epilogue from there, while the
// others are already at the next tile. The blocks of a cluster need the same part of the right operand, so each loads a
// share of it for all.
//
// `Dot` has the sizes and layouts. Its siblings are dots with the same left operand, whose right operands are loaded
// side by side. Its addends are dots that are summed, whose steps follow each other. `Epilogue` has
//   Columns LoadColumns(matrix, strip), which reads what a strip needs in every row,
//   Inputs Load(sums, matrix, row, strip), which reads the rest for one row,
//   void Prefetch(matrix, row, strip), which brings that into the L2 cache, and
//   void Finish(columns, inputs, matrix, row, strip, exists), which computes the strip, and stores it if it exists.
// sums(sibling, column) gives a strip of the row's sums.
#pragma once

#include "backends/expressions.cuh"
#include "backends/hopper/tma.cuh"
#include "backends/hopper/wgmma.cuh"
#include "backends/tiled_dot/strips.cuh"
#include "backends/tiled_dot/tile_orders.cuh"

namespace hlofarm::kernels::tiled_dot {

using namespace hopper;

// The maps of one addend's operands. A box is 64 elements wide. It has 64 rows on the left, and a block's share of 64
// on the right.
template <int kSiblings>
struct AddendMaps {
  const TensorMap* lhs;
  const TensorMap* rhs[kSiblings];
};

template <typename Dot, typename Order, typename Epilogue>
class Block {
 public:
  using Maps = AddendMaps<Dot::kSiblings>[Dot::kAddends];

  __device__ Block(const Order& order, const Epilogue& epilogue) : order_(order), epilogue_(epilogue) {}

  __device__ void Run(const Maps& maps) {
    if (threadIdx.x == 0) Prepare(maps);
    if constexpr (Dot::kClusterBlocks > 1) {
      SyncCluster();
    } else {
      __syncthreads();
    }
    WaitForEarlierKernel();
    LetNextKernelStart();
    if (warp_ < kMultiplyingWarps + kEpilogueWarps) {
      ComputeTiles();
    } else if (ElectOne()) {
      LoadTiles(maps);
    }
  }

 private:
  using Square = SharedTile<kSide>;
  using Position = RingPosition<Dot::kStages>;

  static constexpr int kWarpsInGroup = kWarpgroupSize / kWarpSize;
  static constexpr int kLhsSquares = kTileRows / kSide;
  static constexpr int kRhsSquares = SumTile<Dot>::kColumns / kSide;
  static constexpr int kMultiplyingWarps = kLhsSquares * kWarpsInGroup;
  static constexpr int kEpilogueWarps = Dot::kThreads / kWarpSize - kMultiplyingWarps - 1;
  static constexpr int kStageBytes = (kLhsSquares + kRhsSquares) * Square::kPanelBytes;

  __device__ Square SquareOf(int stage, int index) const {
    return {memory_ + stage * kStageBytes + index * Square::kPanelBytes};
  }
  __device__ SumTile<Dot> sum_tile() const { return {{memory_ + Dot::kStages * kStageBytes}}; }
  __device__ Mbarrier stage_full() const { return {sum_tile().memory.address + SumTile<Dot>::kBytes}; }
  __device__ Mbarrier stage_empty() const { return stage_full()[Dot::kStages]; }
  __device__ Mbarrier sums_full() const { return stage_empty()[Dot::kStages]; }
  __device__ Mbarrier sums_empty() const { return sums_full()[1]; }

  static __device__ u32 FirstTile() { return blockIdx.x / Dot::kClusterBlocks; }
  static __device__ u32 CountClusters() { return gridDim.x / Dot::kClusterBlocks; }

  __device__ void Prepare(const Maps& maps) const {
    PrefetchMap(*maps[0].lhs);
    for (const TensorMap* map : maps[0].rhs) PrefetchMap(*map);
    for (int stage = 0; stage < Dot::kStages; ++stage) {
      stage_full()[stage].Init(1);
      stage_empty()[stage].Init(kMultiplyingWarps * Dot::kClusterBlocks);
    }
    sums_full().Init(kMultiplyingWarps);
    sums_empty().Init(kEpilogueWarps);
    FenceBarrierInit();
  }

  __device__ void LoadTiles(const Maps& maps) {
    Position position;
    Tile tile;
    for (u32 number = FirstTile(); order_.Find(number, tile); number += CountClusters()) {
#pragma unroll
      for (int addend = 0; addend < Dot::kAddends; ++addend) {
        const int steps = Dot::kAddends == 1 ? tile.steps : Dot::StepsOf(addend);
#pragma unroll 1
        for (int step = 0; step < steps; ++step, position.Advance()) {
          stage_empty()[position.stage].Wait(position.parity ^ 1);
          LoadStage(maps[addend], tile, step, position.stage);
        }
      }
    }
    // The other block arrives at these barriers, so this one must not end before that.
    for (int stage = 0; Dot::kClusterBlocks > 1 && stage < Dot::kStages; ++stage, position.Advance())
      stage_empty()[position.stage].Wait(position.parity ^ 1);
  }

  __device__ void LoadStage(const AddendMaps<Dot::kSiblings>& maps, const Tile& tile, int step, int stage) const {
    int term = step * kSide;
    int lhs_matrix = Dot::kLhsIsBatched ? tile.matrix : 0;
    int rhs_matrix = Dot::kRhsIsBatched ? tile.matrix : 0;
    if constexpr (Order::kHasRangesOfTerms) {
      // In these maps, a matrix begins at every term. A short step starts ahead of one, where a load gives zeros.
      lhs_matrix = rhs_matrix = tile.first_term + term;
      term = min(tile.end_term - lhs_matrix - kSide, 0);
    }
    const Mbarrier full = stage_full()[stage];
    full.ArriveAndExpect(kStageBytes);
#pragma unroll
    for (int i = 0; i < kLhsSquares; ++i) {
      const int row = tile.row + i * kSide;
      constexpr bool kByTerms = Dot::kLhsMajor == Major::kK;
      LoadBox(SquareOf(stage, i).address, *maps.lhs, {kByTerms ? term : row, kByTerms ? row : term, lhs_matrix}, full);
    }
    const int share = blockIdx.x % Dot::kClusterBlocks * (kSide / Dot::kClusterBlocks);
#pragma unroll
    for (int i = 0; i < kRhsSquares; ++i) {
      const TensorMap& map = *maps.rhs[i * kSide / Dot::kTileColumns];
      const int column = tile.column + i * kSide % Dot::kTileColumns;
      constexpr bool kByTerms = Dot::kRhsMajor == Major::kK;
      const int at[] = {kByTerms ? term : column, (kByTerms ? column : term) + share, rhs_matrix};
      const u32 to = SquareOf(stage, kLhsSquares + i).address + share * kSide * sizeof(u16);
      if constexpr (Dot::kClusterBlocks > 1) {
        MulticastBox(to, map, at, full, (1 << Dot::kClusterBlocks) - 1);
      } else {
        LoadBox(to, map, at, full);
      }
    }
  }

  // Nothing overlaps the epilogue of the last tile, so the multiplying warps join in.
  __device__ void ComputeTiles() {
    const bool multiplies = warp_ < kMultiplyingWarps;
    Position position;
    Tile next;
    u32 number = FirstTile();
    bool has_next = order_.Find(number, next);
    for (u32 parity = 0; has_next; parity ^= 1) {
      const Tile tile = next;
      if (multiplies) Multiply(tile, position, parity);
      number += CountClusters();
      has_next = order_.Find(number, next);
      if (multiplies && has_next) continue;
      const u32 first_thread = has_next ? kMultiplyingWarps * kWarpSize : 0;
      RunEpilogue(tile, threadIdx.x - first_thread, Dot::kThreads - kWarpSize - first_thread, parity);
      if (has_next) ArriveAsWarp(sums_empty());
    }
  }

  static __device__ void ArriveAsWarp(Mbarrier barrier) {
    __syncwarp();
    if (threadIdx.x % kWarpSize == 0) barrier.Arrive();
  }

  __device__ void Release(int stage) const {
    const u32 lane = threadIdx.x % kWarpSize;
    if constexpr (Dot::kClusterBlocks > 1) {
      if (lane < Dot::kClusterBlocks) stage_empty()[stage].ArriveInBlock(lane);
    } else {
      if (lane == 0) stage_empty()[stage].Arrive();
    }
  }

  template <Major kMajor>
  static __device__ u64 Describe(Square square, int term) {
    return kMajor == Major::kK ? square.Descriptor(0, term) : square.Descriptor(term, 0);
  }

  __device__ void Multiply(const Tile& tile, Position& position, u32 parity) const {
    float sums[SumTile<Dot>::kColumns / 2];
    // Without a value here, the sums would occupy their registers during the epilogue too.
#pragma unroll
    for (float& sum : sums) sum = 0;
    int previous = 0;
#pragma unroll 1
    for (int step = 0; step < tile.steps; ++step, position.Advance()) {
      const Square lhs = SquareOf(position.stage, warp_ / kWarpsInGroup);
      const Square rhs = SquareOf(position.stage, kLhsSquares);
      stage_full()[position.stage].Wait(position.parity);
      BeginWgmmas();
#pragma unroll
      for (int term = 0; term < kSide; term += kWgmmaTerms) {
        Wgmma<Dot::kType, Dot::kLhsMajor, Dot::kRhsMajor>(sums, Describe<Dot::kLhsMajor>(lhs, term),
                                                          Describe<Dot::kRhsMajor>(rhs, term), /*accumulates=*/true);
        // With so few stages, the previous one must be released as early as can be.
        if (term > 0) continue;
        CommitWgmmas();
        WaitForWgmmas<1>();
        if (step > 0) Release(previous);
      }
      CommitWgmmas();
      previous = position.stage;
    }
    WaitForWgmmas<0>();
    PinRegisters(sums);
    if (!Order::kHasEmptySums || tile.steps > 0) Release(previous);
    sums_empty().Wait(parity ^ 1);
    sum_tile().Store(warp_ * kWgmmaRows / kWarpsInGroup, sums);
    ArriveAsWarp(sums_full());
  }

  // A thread takes one strip of every few rows. Few warps run this, so each must hide latencies itself. It takes a
  // batch of rows at a time, and meanwhile brings the next batch's inputs into the L2 cache.
  __device__ void RunEpilogue(const Tile& tile, u32 thread, u32 threads, u32 parity) const {
    constexpr int kBatch = Dot::kStripsInBatch;
    constexpr u32 kStripsInRow = Dot::kTileColumns / kStripLength;
    const u32 stride = threads / kStripsInRow;
    const u32 rows = min(max(tile.end_row - tile.row, 0), kTileRows);
    const u32 strip = u32(tile.column) / kStripLength + thread % kStripsInRow;
    u32 first = thread / kStripsInRow;
    if (first >= min(stride, rows) || strip >= Dot::kN / kStripLength) return sums_full().Wait(parity);
    // Past the tile's end a batch repeats a row, without storing it. It then has no branches.
    const auto row_of = [&](int i) { return min(first + i * stride, rows - 1); };
    const typename Epilogue::Columns columns = epilogue_.LoadColumns(tile.matrix, strip);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) epilogue_.Prefetch(tile.matrix, tile.row + row_of(i), strip);
    sums_full().Wait(parity);
#pragma unroll 1
    for (; first < rows; first += kBatch * stride) {
      typename Epilogue::Inputs inputs[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const auto sums = [&](int sibling, u32 column) {
          return sum_tile().Load(sibling, row_of(i), column - tile.column);
        };
        inputs[i] = epilogue_.Load(sums, tile.matrix, tile.row + row_of(i), strip);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) epilogue_.Prefetch(tile.matrix, tile.row + row_of(kBatch + i), strip);
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        epilogue_.Finish(columns, inputs[i], tile.matrix, tile.row + row_of(i), strip, first + i * stride < rows);
    }
  }

  Order order_;
  const Epilogue epilogue_;
  const u32 memory_ = AlignedDynamicShared();
  const int warp_ = WarpIndex();
};

template <typename Dot, typename Order, typename Epilogue>
__device__ void MultiplyTiles(const Order& order, const Epilogue& epilogue,
                              const AddendMaps<Dot::kSiblings> (&maps)[Dot::kAddends]) {
  Block<Dot, Order, Epilogue>(order, epilogue).Run(maps);
}

}  // namespace hlofarm::kernels::tiled_dot
