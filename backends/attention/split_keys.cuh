// Attention with few queries, whose time is that of reading the keys and the values.
//
// The queries of all heads of a group are the rows of one strip. Every warp of several blocks takes that strip and its
// own share of the tiles of keys, and streams them through its own stages. The parts are then merged in a fixed order,
// first within each block and then among the blocks.
//
// No warp knows a row's largest score, so none can tell whether hidden keys have any weight. They all leave them out,
// and the last merge adds them to the rare rows where they do.
#pragma once

#include "backends/attention/softmax.cuh"
#ifdef __CUDACC__
#include "backends/hopper/barriers.cuh"
#endif

namespace hlofarm::kernels::attention {

template <typename Op, typename Arrays, Tiling kTiling>
class SplitKeys {
 public:
  // `parts` has room for each block's rows. With several splits, MergeSplits must follow, on the same grid.
  static __device__ void Run(Arrays::Queries q, Arrays::Keys k, Arrays::Values v, Arrays::Out out, float* log_sum_exps,
                             float* remainders, float* parts, auto... extras) {
    const SplitKeys block{{extras...}, v, out, log_sum_exps, remainders, parts};
    if constexpr (kTiling.starts_early) block.Prefetch(k);
    AwaitOperands();
    block.SumTiles(q, k);
    __syncthreads();
    block.MergeWarps();
  }

  static __device__ void MergeSplits(Arrays::Queries /*q*/, Arrays::Keys /*k*/, Arrays::Values v, Arrays::Out out,
                                     float* log_sum_exps, float* remainders, float* parts, auto... extras) {
    AwaitOperands();
    SplitKeys{{extras...}, v, out, log_sum_exps, remainders, parts}.MergeBlocks();
  }

 private:
  static constexpr int kTile = kTiling.tile;
  static constexpr int kWarps = kTiling.warps;
  static constexpr int kStages = kTiling.stages;
  static constexpr int kSplits = kTiling.splits;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kGroup = Op::kHeads / Op::kKeyHeads;
  static constexpr int kAllRows = kGroup * Op::kQueries;
  static constexpr int kStrips = CountTiles(kAllRows, kStrip);
  static constexpr int kRows = kAllRows < kStrip ? kAllRows : kStrip;
  static constexpr int kKeyTiles = CountTiles(Op::kKeys, kTile);
  static constexpr int kFours = CountTiles(Op::kValueFeatures, 4);
  static constexpr int kRowFloats = PartRowFloats(Op::kValueFeatures);

  static constexpr int kLargestPlace = Padded(Op::kValueFeatures);
  using Softmax = RunningSoftmax<Op, Arrays, 1, kTile>;
  using Keys = Softmax::Keys;
  // A warp leaves its part where its stages were.
  static constexpr int kPartBytes = kStrip * kRowFloats * sizeof(float);
  static constexpr int kWarpBytes = kStages * Keys::kBytes > kPartBytes ? kStages* Keys::kBytes : kPartBytes;

  // Four features of one row, over some of the keys.
  struct Part {
    __device__ void Merge(const Part& other) {
      const float most = fmaxf(largest, other.largest);
      const float own = Weight(largest, most);
      const float others = Weight(other.largest, most);
      Unrolled<4>([&](int i) { sums.elements[i] = sums.elements[i] * own + other.sums.elements[i] * others; });
      total = total * own + other.total * others;
      largest = most;
    }

    Four sums{};
    float largest = kLowestFloat;
    float total = 0;
  };

  __device__ SplitKeys(Op op, Arrays::Values v, Arrays::Out out, float* log_sum_exps, float* remainders, float* parts)
      : op_(op), v_(v), out_(out), log_sum_exps_(log_sum_exps), remainders_(remainders), parts_(parts) {}

  static __device__ void AwaitOperands() {
#ifdef __CUDACC__
    if constexpr (kTiling.starts_early) {
      hopper::WaitForEarlierKernel();
      hopper::LetNextKernelStart();
    }
#endif
  }

  static __device__ u8* MemoryOfWarp(int warp) {
    return static_cast<u8*>(DynamicShared()) + kStrip * Arrays::Queries::kSharedRowBytes + warp * kWarpBytes;
  }
  static __device__ Part ReadPart(const float* row, int feature) {
    return {*reinterpret_cast<const Four*>(row + feature), row[kLargestPlace], row[kLargestPlace + 1]};
  }
  static __device__ void WritePart(float* row, int feature, const Part& part) {
    *reinterpret_cast<Four*>(row + feature) = part.sums;
    if (feature > 0) return;
    row[kLargestPlace] = part.largest;
    row[kLargestPlace + 1] = part.total;
  }
  __device__ float* RowOfSplit(int split, int row) const {
    return parts_ + ((s64{blockIdx.x} - split_ + split) * kRows + row) * kRowFloats;
  }

  __device__ ScoreIndex IndexOf(int row, int key = 0) const {
    const int number = first_row_ + min(row, rows_ - 1);
    return {batch_, key_head_ * kGroup + number % kGroup, number / kGroup, key};
  }

  // The shares are interleaved, so that they stay equal when only the start of a cache is visible.
  __device__ int TileOf(int turn) const { return (turn * kSplits + split_) * kWarps + threadIdx.x / kWarpSize; }

  // The L2 cache can fetch a warp's first tiles while the kernel before this one runs, even if that one changes them.
  __device__ void Prefetch(Arrays::Keys k) const {
    static_assert(2 * kTile == kWarpSize);
    Unrolled<kStages>([&](int turn) {
      const int key = TileOf(turn) * kTile + Lane() % kTile;
      if (key >= Op::kKeys) return;
      const bool of_keys = Lane() < kTile;
      const u8* row = of_keys ? k.Row(batch_, key, key_head_) : v_.Row(batch_, key, key_head_);
      const int bytes = of_keys ? k.kFeatures * k.kBytes : v_.kFeatures * v_.kBytes;
      for (int byte = 0; byte < bytes; byte += kCacheLineBytes) PrefetchLine(row + byte);
    });
  }

  __device__ TileClass Classify(int tile) const {
    if (tile >= kKeyTiles) return TileClass::kHidden;
    const int first = tile * kTile;
    const TileClass of_band = ClassInBand<Op>(IndexOf(0).query, IndexOf(kStrip).query, first, first + kTile - 1);
    if (!Op::kHasMask || of_band == TileClass::kHidden) return WithRaggedEnd<Op::kKeys, kTile>(of_band, tile);
    bool has_visible = false;
    const int rows = Op::kMaskReadsHead || (Op::kMaskReadsQuery && Op::kQueries > 1) ? rows_ : 1;
#pragma unroll 1
    for (int row = 0; row < rows && !has_visible; ++row)
      Unrolled<kTile>([&](int i) { has_visible |= op_.Mask(IndexOf(row, InRange<Op::kKeys, kTile>(first + i))); });
    return has_visible ? TileClass::kPartial : TileClass::kHidden;
  }

  __device__ __forceinline__ void SumTiles(Arrays::Queries q, Arrays::Keys k) const {
    const int warp = threadIdx.x / kWarpSize;
    u8* const queries = DynamicShared();
    u8* const stages = MemoryOfWarp(warp);
    q.template StartCopy<kStrip, kThreads>(queries, threadIdx.x, rows_, [&](int row) {
      const ScoreIndex at = IndexOf(row);
      return q.Row(batch_, at.query, at.head);
    });
    CommitCopies();

    Walk<CountTiles(kKeyTiles, kSplits * kWarps)> walk;
    Step queue[kStages];
    const auto advance = [&](int stage) {
      Step step = walk.Next([&](int turn) { return Classify(TileOf(turn)); });
      if (step.IsValid()) {
        step.tile = TileOf(step.tile);
        Keys::template StartCopy<kWarpSize>(stages + stage * Keys::kBytes, Lane(), k, v_, batch_, step.tile, key_head_);
      }
      CommitCopies();
      Unrolled<kStages - 1>([&](int i) { queue[i] = queue[i + 1]; });
      queue[kStages - 1] = step;
    };
#pragma unroll 1
    for (int stage = 0; stage < kStages; ++stage) advance(stage);
    AwaitCopies<kStages>();
    q.template FinishCopy<kStrip, kThreads>(queries, threadIdx.x);
    __syncthreads();

    Softmax softmax;
    for (int stage = 0; queue[0].IsValid(); stage = stage + 1 == kStages ? 0 : stage + 1) {
      AwaitCopies<kStages - 1>();
      Keys::template FinishCopy<kWarpSize>(stages + stage * Keys::kBytes, Lane());
      __syncwarp();
      softmax.Add(op_, queries, stages + stage * Keys::kBytes, queue[0], MinusInfinity(),
                  [&](int row) { return IndexOf(Softmax::Scores::RowOf(row)); });
      __syncwarp();
      advance(stage);
    }

    Unrolled<CountTiles(kRows, 8)>([&](int own_row) {
      const int row = Softmax::Scores::RowOf(own_row);
      const float total = SumOfQuad(softmax.totals[own_row]);
      softmax.sums.ForEachFour(own_row, [&](int feature, const Four& sums) {
        if (row < kRows)
          WritePart(reinterpret_cast<float*>(stages) + row * kRowFloats, feature,
                    {sums, softmax.references[own_row], total});
      });
    });
  }

  __device__ __forceinline__ void MergeWarps() const {
    for (int item = threadIdx.x; item < rows_ * kFours; item += kThreads) {
      const int row = item / kFours;
      const int feature = item % kFours * 4;
      Part part;
      Unrolled<kWarps>([&](int warp) {
        part.Merge(ReadPart(reinterpret_cast<const float*>(MemoryOfWarp(warp)) + row * kRowFloats, feature));
      });
      if constexpr (kSplits == 1) {
        Finish(row, feature, part);
      } else {
        WritePart(RowOfSplit(split_, row), feature, part);
      }
    }
  }

  // A team of lanes shares the parts of each item, and the blocks share the items.
  __device__ __forceinline__ void MergeBlocks() const {
    constexpr int kPartsOfLane = kSplits < 4 ? kSplits : 4;
    constexpr int kTeam = kSplits / kPartsOfLane;
    static_assert(kTeam * kPartsOfLane == kSplits && kWarpSize % kTeam == 0);
    const int items = rows_ * kFours;
    for (int thread = split_ * kThreads + threadIdx.x; (thread - Lane()) / kTeam < items;
         thread += kSplits * kThreads) {
      const int item = min(thread / kTeam, items - 1);
      const int row = item / kFours;
      const int feature = item % kFours * 4;
      Part part;
      Unrolled<kPartsOfLane>(
          [&](int i) { part.Merge(ReadPart(RowOfSplit(i * kTeam + thread % kTeam, row), feature)); });
#pragma unroll
      for (int distance = 1; distance < kTeam; distance *= 2) {
        const auto of_other = [&](float x) { return __shfl_xor_sync(kAllLanes, x, distance); };
        Part other{.largest = of_other(part.largest), .total = of_other(part.total)};
        Unrolled<4>([&](int i) { other.sums.elements[i] = of_other(part.sums.elements[i]); });
        part.Merge(other);
      }
      if (thread == item * kTeam) Finish(row, feature, part);
    }
  }

  __device__ Part SumHiddenKeys(int row, int feature) const {
    // This many loads are in flight at once.
    constexpr int kRun = 16;
    double sums[4] = {};
    int count = 0;
#pragma unroll 1
    for (int first = 0; first < Op::kKeys; first += kRun) {
      float of_run[4] = {};
      Unrolled<kRun>([&](int step) {
        const ScoreIndex at = IndexOf(row, InRange<Op::kKeys, kRun>(first + step));
        const Four value = v_.Read(v_.Row(batch_, at.key, key_head_), feature);
        const bool is_hidden = !IsVisible(op_, at) && at.key == first + step;
        const float factor = op_.Dropout(at);
        Unrolled<4>([&](int i) { of_run[i] += is_hidden ? factor * value.elements[i] : 0; });
        count += is_hidden ? 1 : 0;
      });
      Unrolled<4>([&](int i) { sums[i] += of_run[i]; });
    }
    Part part{.largest = count > 0 ? Op::HiddenScore() : kLowestFloat, .total = static_cast<float>(count)};
    Unrolled<4>([&](int i) { part.sums.elements[i] = sums[i]; });
    return part;
  }

  __device__ __forceinline__ void Finish(int row, int feature, Part part) const {
    if constexpr (kCanHide<Op> && Op::kHiddenScoreIsFinite) {
      if (SeesHiddenKeys<Op>(part.largest)) part.Merge(SumHiddenKeys(row, feature));
    }
    const float inverse = 1 / part.total;
    Unrolled<4>([&](int i) { part.sums.elements[i] *= inverse; });
    const ScoreIndex at = IndexOf(row);
    out_.Write(out_.Row(batch_, at.query, at.head), feature, part.sums);
    if (const s64 number = (s64{batch_} * Op::kHeads + at.head) * Op::kQueries + at.query; feature == 0)
      WriteLogSumExp(part.largest, part.total, log_sum_exps_[number], remainders_[number]);
  }

  const Op op_;
  const Arrays::Values v_;
  const Arrays::Out out_;
  float* const log_sum_exps_;
  float* const remainders_;
  float* const parts_;
  const int split_ = blockIdx.x % kSplits;
  const int first_row_ = blockIdx.x / kSplits % kStrips * kStrip;
  const int rows_ = min(kRows, kAllRows - first_row_);
  const int key_head_ = blockIdx.x / kSplits / kStrips % Op::kKeyHeads;
  const int batch_ = blockIdx.x / kSplits / kStrips / Op::kKeyHeads;
};

}  // namespace hlofarm::kernels::attention
