// Attention for sm_90. A block takes one tile of queries after another, and each of its consuming warpgroups 64 of a
// tile's rows. In each step, a warpgroup multiplies its queries by a block of keys, and the weights of the step before
// by their values. It then computes the new weights, while the next warpgroup has the tensor cores. The steps of
// successive tiles overlap in the same way.
//
// Hidden blocks are skipped. If a row then turns out to give weight to hidden keys, its tile is done again in full.
#pragma once

#include "backends/attention/hopper_softmax.cuh"

namespace hlofarm::kernels::hopper {

template <typename P>
class Forward {
 public:
  using Out = typename P::Out;

  __device__ Forward(const P& op, Out* out, float* log_sum_exps, float* remainders)
      : op_(op), out_(out), log_sum_exps_(log_sum_exps), remainders_(remainders) {}

  __device__ void Run(const TensorMap& q, const TensorMap& k, const TensorMap& v) {
    if (threadIdx.x == 0) {
      PrefetchMap(q);
      PrefetchMap(k);
      PrefetchMap(v);
      queries_.Init(kWarps);
      keys_.Init(kWarps);
      values_.Init(kWarps);
      Finished().Init(kWarps * kWarpSize);
      NeedsSecondPass() = false;
      FenceBarrierInit();
    }
    __syncthreads();
    WaitForEarlierKernel();
    const int warp = WarpIndex();
    if (warp < kWarpsInGroup) {
      ShrinkRegisters<kGroups == 2 ? 24 : 32>();
      if (warp == 0) Produce(q, k, v);
    } else {
      GrowRegisters<kGroups == 2 ? 240 : 160>();
      Consume(warp - kWarpsInGroup);
    }
  }

 private:
  static constexpr int kGroups = P::kQueryBlock / kWgmmaRows;
  static constexpr int kWarps = kGroups * kWarpsInGroup;
  static constexpr int kQueryBlocks = CountBlocks(P::kQueries, P::kQueryBlock);
  static constexpr int kKeyPanels = CountBlocks(P::kFeatures, kPanelColumns);
  static constexpr int kValuePanels = CountBlocks(P::kValueFeatures, kPanelColumns);
  static constexpr int kFeatures = CountBlocks(P::kFeatures, kWgmmaTerms) * kWgmmaTerms;
  static constexpr int kOutSums = CountBlocks(P::kValueFeatures, kWgmmaTerms) * kWgmmaTerms / 2;
  // Where there are registers for them, that frees their shared memory for the next tile's.
  static constexpr bool kKeepsQueriesInRegisters = kGroups == 2 && kKeyPanels <= 2 && kValuePanels <= 2;
  // With a hidden score of -inf, the skipped keys change nothing.
  static constexpr bool kMayRepeat = kCanHide<P> && P::kHiddenScoreIsFinite;

  using Queries = RegisterTile<P::kType, kFeatures>;

  static constexpr int kQueryBytes = kKeyPanels * P::kQueryBlock * kRowBytes;
  static constexpr int kKeyBytes = kKeyPanels * P::kKeyBlock * kRowBytes;
  static constexpr int kValueBytes = kValuePanels * P::kKeyBlock * kRowBytes;

  // These are offsets in shared memory, where the queries come first.
  static constexpr int kKeysAt = P::kQueryStages * kQueryBytes;
  static constexpr int kValuesAt = kKeysAt + P::kKeyStages * kKeyBytes;
  static constexpr int kStagingAt = kValuesAt + P::kValueStages * kValueBytes;
  static constexpr int kStepsAt = kStagingAt + kWarps * kStagingBytes;
  static constexpr int kQueryRingAt = kStepsAt + P::kKeyStages * sizeof(Step);
  static constexpr int kKeyRingAt = kQueryRingAt + Ring<P::kQueryStages>::kBytes;
  static constexpr int kValueRingAt = kKeyRingAt + Ring<P::kKeyStages>::kBytes;
  static constexpr int kFinishedAt = kValueRingAt + Ring<P::kValueStages>::kBytes;
  static constexpr int kSecondPassAt = kFinishedAt + Mbarrier::kBytes;
  static_assert(kSecondPassAt < P::kSharedBytes);

  __device__ SharedTile<P::kQueryBlock> QueryTile() const { return {TileMemory() + queries_.stage() * kQueryBytes}; }
  __device__ SharedTile<P::kKeyBlock> KeyTile() const { return {TileMemory() + kKeysAt + keys_.stage() * kKeyBytes}; }
  __device__ SharedTile<P::kKeyBlock> ValueTile() const {
    return {TileMemory() + kValuesAt + values_.stage() * kValueBytes};
  }
  __device__ u32 StepAddress() const { return TileMemory() + kStepsAt + keys_.stage() * sizeof(Step); }
  __device__ static Mbarrier Finished() { return {TileMemory() + kFinishedAt}; }
  __device__ static bool& NeedsSecondPass() { return InShared<bool>(TileMemory() + kSecondPassAt); }

  __device__ static s64 RowIndex(int batch, int head, int query) {
    return (s64{batch} * P::kHeads + head) * P::kQueries + query;
  }

  __device__ void Produce(const TensorMap& q, const TensorMap& k, const TensorMap& v) {
    Step before{.key_and_flags = Step::kEmpty};
    const auto send = [&](const Step& step) {
      if (step.Is(Step::kFirst) && !step.Is(Step::kEmpty)) {
        queries_.WaitUntilEmpty();
        if (ElectOne()) {
          queries_.full().ArriveAndExpect(kQueryBytes);
          LoadTile<kKeyPanels>(QueryTile(), q, step.batch, step.head, step.query, queries_.full());
        }
        queries_.Advance();
      }
      keys_.WaitUntilEmpty();
      if (ElectOne()) {
        InShared<Step>(StepAddress()) = step;
        LoadBlock<kKeyPanels>(KeyTile(), k, step, keys_.full());
      }
      keys_.Advance();
      values_.WaitUntilEmpty();
      if (ElectOne()) LoadBlock<kValuePanels>(ValueTile(), v, before, values_.full());
      values_.Advance();
      before = step;
    };
    for (bool skips = true;; skips = false) {
      TileSchedule<P::kOrder, P::kBatches * P::kHeads, kQueryBlocks> tile;
      for (int round = 0, rounds = tile.Rounds(); round < rounds; ++round) {
        if (!tile.Find(round)) continue;
        const int batch = tile.head / P::kHeads;
        const int head = tile.head % P::kHeads;
        const int query = (kQueryBlocks - 1 - tile.rank) * P::kQueryBlock;
        if (!skips && !HasRowThatSeesHiddenKeys(batch, head, query)) continue;
        BlockRange<P::kKeys, P::kKeyBlock> range;
        if (skips) range.Narrow(query + P::kMinOffset, query + P::kQueryBlock - 1 + P::kMaxOffset);
        const auto key_of = [&](int index) { return (range.begin + index) * P::kKeyBlock; };
        ForEachStep(
            range.end - range.begin,
            [&](int index) {
              const TileClass kind =
                  skips ? ClassOfBlock<P>(op_, batch, head, query, key_of(index)) : TileClass::kPartial;
              return kind == TileClass::kVisible && key_of(index + 1) > P::kKeys ? TileClass::kPartial : kind;
            },
            [&](int index, int flags) { send({batch, head, query, key_of(index) | flags}); });
      }
      send({.key_and_flags = Step::kFirst | Step::kLast | Step::kEmpty});
      if (!kMayRepeat || !skips) break;
      Finished().Wait(0);
      if (!NeedsSecondPass()) break;
    }
    keys_.WaitUntilEmpty();
    if (ElectOne()) {
      InShared<Step>(StepAddress()) = {.key_and_flags = Step::kStop};
      keys_.full().Arrive();
    }
  }

  template <int kPanels>
  __device__ static void LoadBlock(SharedTile<P::kKeyBlock> tile, const TensorMap& map, const Step& step,
                                   Mbarrier full) {
    if (step.Is(Step::kEmpty)) return full.Arrive();
    full.ArriveAndExpect(kPanels * tile.kPanelBytes);
    LoadTile<kPanels>(tile, map, step.batch, step.head / (P::kHeads / P::kKeyHeads), step.key(), full);
  }

  __device__ bool HasRowThatSeesHiddenKeys(int batch, int head, int query) const {
    bool sees = false;
    for (int row = query + Lane(); row < min(query + P::kQueryBlock, P::kQueries); row += kWarpSize) {
      sees |= SeesHiddenKeys<P>(log_sum_exps_[RowIndex(batch, head, row)]);
    }
    return __any_sync(kAllLanes, sees);
  }

  // Both products run in every step. In or after an empty one they multiply stale numbers, and the sums are dropped.
  __device__ void Consume(int warp) {
    const Turns<kGroups> turns(warp / kWarpsInGroup);
    Queries queries = {};
    typename RunningSoftmax<P>::Weights weights = {};
    float products[P::kKeyBlock / 2];
    float sums[kOutSums] = {};
    RunningSoftmax<P> softmax;
    Step before{.key_and_flags = Step::kLast | Step::kEmpty};
    while (true) {
      keys_.WaitUntilFull();
      if (before.Is(Step::kLast) && !BeginTile(queries, warp)) return;
      turns.Wait();
      PinRegisters(sums);
      weights.Pin();
      StartProducts(queries, warp, products);
      // Most steps are read only now, while the warp would wait for the tensor cores anyway.
      const Step step = Step::Read(StepAddress());
      values_.WaitUntilFull();
      BeginWgmmas();
      weights.Multiply(sums, ValueTile(), !before.Is(Step::kFirst));
      CommitWgmmas();
      turns.Pass();

      const RunningSoftmax<P> ended = softmax;
      if (step.Is(Step::kFirst)) softmax = {};
      WaitForWgmmas<1>();
      keys_.Release();
      if (!kKeepsQueriesInRegisters && step.Is(Step::kLast) && !step.Is(Step::kEmpty)) queries_.Release();
      WaitForWgmmas<0>();
      PinRegisters(products);
      PinRegisters(sums);
      values_.Release();

      const int query = step.query + warp * kWarpRows + FirstRow();
      if (!step.Is(Step::kEmpty) && !softmax.TryToWeigh(products, op_, step, query, weights)) {
        float factors[2];
        softmax.Weigh(products, op_, step, query, weights, factors);
        if (!step.Is(Step::kFirst)) ScaleRows(sums, factors);
      }
      if (step.Is(Step::kFirst)) {
        if (!before.Is(Step::kEmpty)) StoreTile(sums, ended, before, warp);
        if (kMayRepeat && step.Is(Step::kEmpty)) Finished().Arrive();
      }
      before = step;
    }
  }

  // Gets the queries of the step that has arrived. Returns false if it says to stop.
  __device__ bool BeginTile(Queries& queries, int warp) {
    const Step step = Step::Read(StepAddress());
    if (step.Is(Step::kStop)) return false;
    if (step.Is(Step::kEmpty)) return true;
    queries_.WaitUntilFull();
    if constexpr (kKeepsQueriesInRegisters) {
      queries.Load(QueryTile(), warp * kWarpRows);
      queries_.Release();
    }
    return true;
  }

  __device__ void StartProducts(Queries& queries, int warp, float (&products)[P::kKeyBlock / 2]) const {
    if constexpr (kKeepsQueriesInRegisters) {
      queries.Pin();
      BeginWgmmas();
      queries.MultiplyByTranspose(products, KeyTile());
    } else {
      BeginWgmmas();
      MultiplyByTranspose<P::kType, kFeatures>(products, QueryTile(), warp / kWarpsInGroup * kWgmmaRows, KeyTile());
    }
    CommitWgmmas();
  }

  __device__ static void ScaleRows(float (&sums)[kOutSums], const float (&factors)[2]) {
#pragma unroll
    for (int i = 0; i < kOutSums; ++i) sums[i] *= factors[HalfOf(i)];
  }

  __device__ void StoreTile(float (&sums)[kOutSums], const RunningSoftmax<P>& softmax, const Step& step,
                            int warp) const {
    const int first = step.query + warp * kWarpRows;
    const float totals[2] = {softmax.Total(0), softmax.Total(1)};
    ScaleRows(sums, {__fdividef(1, totals[0]), __fdividef(1, totals[1])});
    constexpr s64 kRowStride = s64{P::kHeads} * P::kValueFeatures;
    StoreSums<P::kType>(sums,
                        out_ + (s64{step.batch} * P::kQueries + first) * kRowStride + step.head * P::kValueFeatures,
                        kRowStride, P::kQueries % P::kQueryBlock == 0 ? kWarpRows : P::kQueries - first,
                        P::kValueFeatures, TileMemory() + kStagingAt + warp * kStagingBytes);

    // Two of the four lanes that share two rows take one each.
    const int half = Lane() % 4;
    const int query = first + FirstRow() + 8 * half;
    if (half >= 2 || query >= P::kQueries) return;
    const float base = half == 0 ? softmax.base(0) : softmax.base(1);
    const float log_total = __logf(half == 0 ? totals[0] : totals[1]);
    // The difference is NaN in a row whose scores are all -inf.
    const float log_sum_exp = base + log_total + (base - base);
    log_sum_exps_[RowIndex(step.batch, step.head, query)] = log_sum_exp;
    remainders_[RowIndex(step.batch, step.head, query)] = base - log_sum_exp + log_total;
    if (kMayRepeat && SeesHiddenKeys<P>(log_sum_exp)) NeedsSecondPass() = true;
  }

  const P op_;
  Out* const out_;
  float* const log_sum_exps_;
  float* const remainders_;
  Ring<P::kQueryStages> queries_{TileMemory() + kQueryRingAt};
  Ring<P::kKeyStages> keys_{TileMemory() + kKeyRingAt};
  Ring<P::kValueStages> values_{TileMemory() + kValueRingAt};
};

// The operands' addresses are only there for the maps.
template <typename P, typename... Extras>
__device__ void Attend(typename P::Out* out, float* log_sum_exps, float* remainders, const u8* mask_classes, AnyPointer,
                       AnyPointer, AnyPointer, Extras... extras, const TensorMap& q, const TensorMap& k,
                       const TensorMap& v) {
  Forward<P>({{extras...}, mask_classes}, out, log_sum_exps, remainders).Run(q, k, v);
}

}  // namespace hlofarm::kernels::hopper
