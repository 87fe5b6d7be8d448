// Computes running totals in one pass over memory, with the same result on every run.
//
// The elements of a line form a fixed tree: runs within a thread, lanes, rounds, warps, tiles, and groups of tiles.
// An element's total is the fold of its run up to it, combined with what precedes it at each level, from the lowest up.
// A node's total is the very number that its last element has at that level. So a float sum never moves at a zero and
// never falls at a positive term.
#pragma once

#include "backends/expressions.cuh"
#include "backends/kernels.cuh"
#include "backends/scan/scan_layout.cuh"

namespace hlofarm::kernels {

// The kernel for a layout and an `Op`, which has the types Stored and Value, and the functions Load, Store and Combine.
template <typename Op, ScanLayout kLayout>
class Scanner {
 public:
  using Stored = Op::Stored;
  using Value = Op::Value;

  // `statuses` must hold StatusWords zeros.
  __device__ static void Run(const Stored* in, Stored* out, u64* statuses) { Scanner().Scan(in, out, statuses); }

 private:
  static constexpr int kRun = kLayout.run;
  static constexpr int kRounds = kLayout.rounds;
  static constexpr int kColumns = kLayout.columns;
  static constexpr int kTeam = kLayout.team;
  static constexpr int kLanes = kLayout.LanesOfTeam();
  static constexpr int kLevels = kLayout.Levels();
  static constexpr int kFanOut = ScanLayout::kFanOut;
  static constexpr int kWords = (sizeof(Value) + sizeof(u32) - 1) / sizeof(u32);
  static constexpr s64 kOuter = kLayout.outer;
  static constexpr s64 kLength = kLayout.length;
  static constexpr s64 kInner = kLayout.inner;
  static constexpr s64 kStrips = kLayout.Strips();
  static constexpr s64 kTiles = kLayout.Tiles();
  static constexpr int kLines = kLayout.LinesOfBlock();
  static constexpr bool kBackward = kLayout.backward;

  struct alignas(kRun * sizeof(Stored)) Chunk {
    Stored elements[kRun];
  };

  __device__ static Value Combine(Value earlier, Value later) {
    return kBackward ? Op::Combine(later, earlier) : Op::Combine(earlier, later);
  }

  // Calls `visit` for each of this thread's runs that exists, with its round and its place in memory.
  template <typename Visit>
  __device__ __forceinline__ void ForEachRun(const Visit& visit) const {
    const s64 outer = blockIdx.x / (kStrips * kTiles) * kLines + threadIdx.x / (kColumns * kTeam);
    const s64 inner = blockIdx.x % kStrips * kColumns + column_;
    if (outer >= kOuter || inner >= kInner) return;
    const s64 first = (s64{tile_} * kTeam + member_ / kLanes * kLanes) * kRounds * kRun + member_ % kLanes * kRun;
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const s64 along = first + round * kLanes * kRun;
      if (along < kLength)
        visit(round, (outer * kLength + (kBackward ? kLength - kRun - along : along)) * kInner + inner);
    }
  }

  __device__ __forceinline__ void Scan(const Stored* in, Stored* out, u64* statuses) {
    // Whatever stands for the elements past the end reaches only totals that are past the end too.
    Chunk chunks[kRounds] = {};
    ForEachRun([&](int round, s64 place) { chunks[round] = *reinterpret_cast<const Chunk*>(in + place); });
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
#pragma unroll
      for (int k = 0; k < kRun; ++k) {
        const Value own = Op::Load(chunks[round].elements[kBackward ? kRun - 1 - k : k]);
        totals_[round][k] = k == 0 ? own : Combine(totals_[round][k > 0 ? k - 1 : 0], own);
      }
      ScanLanes(round);
      if (round > 0) Prepend(LastOf(round - 1, kLanes - 1), round);
    }
    if constexpr (kTeam > kLanes) ScanWarps();
    if constexpr (kTiles > 1) ScanTiles(statuses);
    ForEachRun([&](int round, s64 place) {
      Chunk chunk;
#pragma unroll
      for (int k = 0; k < kRun; ++k) chunk.elements[kBackward ? kRun - 1 - k : k] = Op::Store(totals_[round][k]);
      *reinterpret_cast<Chunk*>(out + place) = chunk;
    });
  }

  __device__ __forceinline__ void Prepend(Value before, int round) {
#pragma unroll
    for (int k = 0; k < kRun; ++k) totals_[round][k] = Combine(before, totals_[round][k]);
  }
  __device__ __forceinline__ void PrependToAll(Value before) {
#pragma unroll
    for (int round = 0; round < kRounds; ++round) Prepend(before, round);
  }

  // Returns the last total of a round in one of the team's lanes.
  __device__ __forceinline__ Value LastOf(int round, int lane) const {
    if constexpr (kLanes == 1) return totals_[round][kRun - 1];
    return static_cast<Value>(
        __shfl_sync(kAllLanes, totals_[round][kRun - 1], lane * kColumns + column_, kLanes * kColumns));
  }

  // The upper half of each group of lanes takes in the last total of the lower half, after Sklansky.
  __device__ __forceinline__ void ScanLanes(int round) {
    const int lane = member_ % kLanes;
#pragma unroll
    for (int half = 1; half < kLanes; half *= 2) {
      const Value lower = LastOf(round, (lane & -2 * half) + half - 1);
      if ((lane & half) != 0) Prepend(lower, round);
    }
  }

  // Folds the first `count` of the totals, of which there must be one.
  __device__ static Value Fold(const Value (*totals)[kColumns], int count, int column) {
    Value total = totals[0][column];
#pragma unroll 4
    for (int i = 1; i < count; ++i) total = Combine(total, totals[i][column]);
    return total;
  }

  __device__ __forceinline__ void ScanWarps() {
    __shared__ Value of_warps[ScanLayout::kThreads / kWarpSize][kColumns];
    const int warp = threadIdx.x / kWarpSize;
    if (member_ % kLanes == kLanes - 1) of_warps[warp][column_] = totals_[kRounds - 1][kRun - 1];
    __syncthreads();
    if (const int earlier = member_ / kLanes; earlier > 0)
      PrependToAll(Fold(of_warps + warp - earlier, earlier, column_));
  }

  // Returns how many nodes precede this tile's at a level of the tree, within their parent.
  __device__ int Rank(int level) const { return (tile_ >> level * ScanLayout::kFanOutBits) % kFanOut; }

  // Each word of a status holds 32 bits of a total and a flag that it is there, so it needs no fence.
  __device__ volatile u64* Status(u64* statuses, u32 tile, int column) const {
    const s64 block = blockIdx.x - s64{tile_ - tile} * kStrips;
    return statuses + (block * kColumns + column) * kWords;
  }
  __device__ static void Publish(Value total, volatile u64* status) {
    u32 words[kWords] = {};
    memcpy(words, &total, sizeof(total));
    for (int i = 0; i < kWords; ++i) status[i] = u64{1} << 32 | words[i];
  }
  __device__ static Value Await(const volatile u64* status) {
    u32 words[kWords];
    for (int i = 0; i < kWords; ++i) {
      u64 word = 0;
      while (word == 0) word = status[i];
      words[i] = static_cast<u32>(word);
    }
    Value total;
    memcpy(&total, words, sizeof(total));
    return total;
  }

  // Finds what precedes this tile at each of the levels from `low` up to `high`.
  __device__ __forceinline__ void LookBack(u64* statuses, int low, int high, Value (*before)[kColumns]) const {
    __shared__ Value siblings[kLevels][kFanOut][kColumns];
    if (low == high) return;
    for (int i = low * kFanOut + threadIdx.x / kColumns; i < high * kFanOut; i += ScanLayout::kThreads / kColumns) {
      const int level = i / kFanOut;
      const int sibling = i % kFanOut;
      if (sibling >= Rank(level)) continue;
      const int shift = level * ScanLayout::kFanOutBits;
      const u32 last_tile = (((tile_ >> shift) - Rank(level) + sibling + 1) << shift) - 1;
      siblings[level][sibling][column_] = Await(Status(statuses, last_tile, column_));
    }
    __syncthreads();
    const int level = low + threadIdx.x / kColumns;
    if (level < high && Rank(level) > 0) before[level][column_] = Fold(siblings[level], Rank(level), column_);
    __syncthreads();
  }

  // Each tile publishes the total of the highest node that it ends, before it waits for anything outside that node. It
  // waits only for blocks with lower numbers, which a GPU starts first.
  __device__ __forceinline__ void ScanTiles(u64* statuses) {
    __shared__ Value before[kLevels][kColumns];
    int ended = 0;
    while (ended < kLevels && Rank(ended) == kFanOut - 1) ++ended;
    LookBack(statuses, 0, ended, before);
    if (member_ == kTeam - 1) {
      Value total = totals_[kRounds - 1][kRun - 1];
      for (int level = 0; level < ended; ++level) total = Combine(before[level][column_], total);
      Publish(total, Status(statuses, tile_, column_));
    }
    LookBack(statuses, ended, kLevels, before);
#pragma unroll 1
    for (int level = 0; level < kLevels; ++level) {
      if (Rank(level) > 0) PrependToAll(before[level][column_]);
    }
  }

  const int column_ = threadIdx.x % kColumns;
  const int member_ = threadIdx.x / kColumns % kTeam;
  const u32 tile_ = blockIdx.x / kStrips % kTiles;
  Value totals_[kRounds][kRun];
};

template <s64 kCount>
__device__ void ClearStatuses(u64* statuses) {
  if (const s64 i = s64{blockIdx.x} * blockDim.x + threadIdx.x; i < kCount) statuses[i] = 0;
}

}  // namespace hlofarm::kernels
