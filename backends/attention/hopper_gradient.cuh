// Attention's gradient for sm_90. A block takes one tile of 128 keys after another, and each of its two consuming
// warpgroups keeps d_k and d_v for 64 of them in registers. In each step they meet one block of queries. The scores are
// computed transposed, so that the weights and their gradients are left operands as they lie in registers. Only d_q
// needs the gradients of both warpgroups, which pass through shared memory. It is added to sums in the scratch.
#pragma once

#include "backends/attention/hopper_gradient_scores.cuh"
#include "backends/attention/hopper_outbox.cuh"

namespace hlofarm::kernels::hopper {

template <typename P>
class Gradient {
 public:
  // If the heads that share keys are split among tiles, d_k and d_v have a leading dimension for the splits.
  __device__ Gradient(const P& op, GradientScratch<P> scratch, typename P::KeyGradient* d_k,
                      typename P::ValueGradient* d_v)
      : op_(op), scratch_(scratch), d_k_(d_k), d_v_(d_v) {}

  __device__ void Run(const TensorMap& q, const TensorMap& k, const TensorMap& v, const TensorMap& d_out) {
    if (threadIdx.x == 0) {
      PrefetchMap(q);
      PrefetchMap(k);
      PrefetchMap(v);
      PrefetchMap(d_out);
      keys_.Init(kGradientWarps);
      queries_.Init(kGradientWarps);
      written_.Init(kGradientWarps, kGradientWarps);
      for (int group = 0; group < kGradientGroups; ++group) OutboxOf(group).Init();
      FenceBarrierInit();
    }
    __syncthreads();
    WaitForEarlierKernel();
    const int warp = WarpIndex();
    if (warp < kWarpsInGroup) {
      ShrinkRegisters<24>();
      if (warp == 0) {
        Produce(q, k, v, d_out);
      } else if (warp <= kGradientGroups) {
        OutboxOf(warp - 1).Deliver(scratch_.sums);
      }
    } else {
      GrowRegisters<240>();
      Consume(warp - kWarpsInGroup);
    }
  }

 private:
  using Facts = QueryFacts<P::kQueryBlock>;
  using Rounded = RegisterTile<P::kType, P::kQueryBlock>;

  static constexpr int kPanels = GradientScratch<P>::kPanels;
  static constexpr int kQueryBlocks = GradientScratch<P>::kQueryBlocks;
  static constexpr int kHeadsInGroup = P::kHeads / P::kKeyHeads;
  static constexpr int kHeadsInTile = kHeadsInGroup / P::kSplits;
  static constexpr int kFeatures = CountBlocks(P::kFeatures, kWgmmaTerms) * kWgmmaTerms;
  static constexpr int kValueFeatures = CountBlocks(P::kValueFeatures, kWgmmaTerms) * kWgmmaTerms;
  static constexpr int kScores = P::kQueryBlock / 2;
  // Where there are registers for it, the product for d_v runs while d_product is computed.
  static constexpr bool kStartsValuesEarly = P::kIsPlain && P::kQueryBlock == kWgmmaRows;
  // With two stages, the product for d_q lags by a step, so that neither warpgroup waits for the other's d_product.
  static constexpr bool kLags = P::kExchangeStages == 2;
  // They can then be half a step apart, which they are if the turn passes once the weights are computed.
  static constexpr bool kPassesTurnLate = kLags && P::kIsPlain;

  static constexpr int kKeyBytes = kPanels * P::kKeyBlock * kRowBytes;
  static constexpr int kQueryBytes = kPanels * P::kQueryBlock * kRowBytes;
  static constexpr int kExchangeBytes = 2 * P::kKeyBlock * P::kQueryBlock;

  // These are offsets in shared memory. The keys come first, each stage with its values. Queries have their d_out.
  static constexpr int kQueriesAt = P::kKeyStages * 2 * kKeyBytes;
  static constexpr int kExchangeAt = kQueriesAt + P::kQueryStages * 2 * kQueryBytes;
  static constexpr int kOutboxesAt = kExchangeAt + P::kExchangeStages * kExchangeBytes;
  static constexpr int kFactsAt = kOutboxesAt + kGradientWarps * sizeof(WarpOfSums);
  static constexpr int kStepsAt = kFactsAt + P::kQueryStages * sizeof(Facts);
  static constexpr int kKeyRingAt = kStepsAt + P::kQueryStages * sizeof(Step);
  static constexpr int kQueryRingAt = kKeyRingAt + Ring<P::kKeyStages>::kBytes;
  static constexpr int kExchangeRingAt = kQueryRingAt + Ring<P::kQueryStages>::kBytes;
  static constexpr int kOutboxRecordsAt = kExchangeRingAt + Ring<P::kExchangeStages>::kBytes;
  static_assert(kOutboxRecordsAt + kGradientGroups * Outbox::kRecordBytes <= P::kSharedBytes);

  __device__ SharedTile<P::kKeyBlock> KeyTile() const { return {TileMemory() + keys_.stage() * 2 * kKeyBytes}; }
  __device__ SharedTile<P::kKeyBlock> ValueTile() const { return {KeyTile().address + kKeyBytes}; }
  __device__ SharedTile<P::kQueryBlock> QueryTile() const {
    return {TileMemory() + kQueriesAt + queries_.stage() * 2 * kQueryBytes};
  }
  __device__ SharedTile<P::kQueryBlock> OutGradientTile() const { return {QueryTile().address + kQueryBytes}; }
  __device__ u32 FactsAddress() const { return TileMemory() + kFactsAt + queries_.stage() * sizeof(Facts); }
  __device__ u32 StepAddress() const { return TileMemory() + kStepsAt + queries_.stage() * sizeof(Step); }
  __device__ static SharedTile<P::kKeyBlock> ExchangeTile(const Ring<P::kExchangeStages>& ring) {
    return {TileMemory() + kExchangeAt + ring.stage() * kExchangeBytes};
  }
  __device__ static Outbox OutboxOf(int group) {
    return {TileMemory() + kOutboxesAt, TileMemory() + kOutboxRecordsAt, group};
  }

  __device__ void Produce(const TensorMap& q, const TensorMap& k, const TensorMap& v, const TensorMap& d_out) {
    constexpr int kTilesOfBatch = P::kKeyHeads * P::kSplits;
    TileSchedule<P::kOrder, P::kBatches * kTilesOfBatch, CountBlocks(P::kKeys, P::kKeyBlock)> tile;
    for (int round = 0, rounds = tile.Rounds(); round < rounds; ++round) {
      if (!tile.Find(round)) continue;
      const int batch = tile.head / kTilesOfBatch;
      const int first_head = tile.head % kTilesOfBatch * kHeadsInTile;
      const int key = tile.rank * P::kKeyBlock;
      const u32 any_flags = FlagsOfHeads(batch, first_head);
      BlockRange<P::kQueries, P::kQueryBlock> range;
      if ((any_flags & kSeesHiddenKeys) == 0) range.Narrow(key - P::kMaxOffset, key + P::kKeyBlock - 1 - P::kMinOffset);
      // Under a causal band, going down and then up keeps the tiles of a head at the same queries, and so in the cache.
      const auto step_of = [&](int index) -> Step {
        const int block = round % 2 == 0 ? range.end - 1 - index / kHeadsInTile : range.begin + index / kHeadsInTile;
        return {batch, first_head + index % kHeadsInTile, block * P::kQueryBlock, key};
      };
      const auto class_of = [&](int index) {
        const Step step = step_of(index);
        const u32 flags = any_flags == 0 ? 0 : scratch_.flags[scratch_.IndexOf(batch, step.head, step.query)];
        const TileClass kind = ClassOfBlock<P>(op_, batch, step.head, step.query, key);
        if (kind == TileClass::kHidden && (flags & kSeesHiddenKeys) == 0) return kind;
        return flags == 0 ? kind : TileClass::kPartial;
      };
      ForEachStep((range.end - range.begin) * kHeadsInTile, class_of, [&](int index, int flags) {
        Step step = step_of(index);
        step.key_and_flags |= flags;
        // A single stage of keys is free only when the tile before has ended, which the queries need not wait for.
        if (P::kKeyStages > 1 && step.Is(Step::kFirst)) LoadKeys(step, k, v);
        LoadQueries(step, q, d_out);
        if (P::kKeyStages == 1 && step.Is(Step::kFirst)) LoadKeys(step, k, v);
      });
    }
    queries_.WaitUntilEmpty();
    if (ElectOne()) {
      InShared<Step>(StepAddress()) = {.key_and_flags = Step::kStop};
      queries_.full().Arrive();
    }
  }

  __device__ u32 FlagsOfHeads(int batch, int first_head) const {
    const u8* flags = scratch_.flags + scratch_.IndexOf(batch, first_head, 0);
    u32 any = 0;
#pragma unroll 8
    for (int i = Lane(); i < kHeadsInTile * kQueryBlocks; i += kWarpSize) any |= flags[i];
    return __reduce_or_sync(kAllLanes, any);
  }

  __device__ void LoadQueries(const Step& step, const TensorMap& q, const TensorMap& d_out) {
    queries_.WaitUntilEmpty();
    if (ElectOne()) {
      const Mbarrier full = queries_.full();
      InShared<Step>(StepAddress()) = step;
      full.ArriveAndExpect(2 * kQueryBytes + sizeof(Facts));
      LoadTile<kPanels>(QueryTile(), q, step.batch, step.head, step.query, full);
      LoadTile<kPanels>(OutGradientTile(), d_out, step.batch, step.head, step.query, full);
      LoadBytes(FactsAddress(), scratch_.facts + scratch_.IndexOf(step.batch, step.head, step.query), sizeof(Facts),
                full);
    }
    queries_.Advance();
  }

  __device__ void LoadKeys(const Step& step, const TensorMap& k, const TensorMap& v) {
    const int head = step.head / kHeadsInGroup;
    if (P::kKeyStages == 1 && ElectOne()) {
      PrefetchTile<kPanels>(k, step.batch, head, step.key());
      PrefetchTile<kPanels>(v, step.batch, head, step.key());
    }
    keys_.WaitUntilEmpty();
    if (ElectOne()) {
      keys_.full().ArriveAndExpect(2 * kKeyBytes);
      LoadTile<kPanels>(KeyTile(), k, step.batch, head, step.key(), keys_.full());
      LoadTile<kPanels>(ValueTile(), v, step.batch, head, step.key(), keys_.full());
    }
    keys_.Advance();
  }

  __device__ void Consume(int warp) {
    const int group = warp / kWarpsInGroup;
    const Turns<kGradientGroups> turns(group);
    Outbox outbox = OutboxOf(group);
    float d_k[kFeatures / 2] = {};
    float d_v[kValueFeatures / 2] = {};
    int block_before = 0;
    for (Step step = NextStep(); !step.Is(Step::kStop); step = NextStep()) {
      if (step.Is(Step::kFirst)) keys_.WaitUntilFull();
      Rounded weights;
      Rounded d_products;
      WeighAndDifferentiate(step, warp, turns, weights, d_products, d_v);

      // Where there is nothing to read yet, stale numbers are multiplied, and the sums are dropped.
      const bool reads = !kLags || !step.Is(Step::kFirst);
      const int block = scratch_.IndexOf(step.batch, step.head, step.query);
      float d_q[WarpOfSums::kSums];
      if constexpr (kLags) StartQueryGradient(d_q, group, reads);
      written_.WaitUntilEmpty();
      d_products.Store(ExchangeTile(written_), warp * kWarpRows);
      written_.Publish();
      if constexpr (!kStartsValuesEarly) StartProduct(weights, OutGradientTile(), step, d_v);
      if constexpr (!kLags) StartQueryGradient(d_q, group, reads);
      StartProduct(d_products, QueryTile(), step, d_k);
      WaitForWgmmas<1>();
      PinRegisters(d_q);
      if (reads) {
        read_.Release();
        outbox.Post(d_q, kLags ? block_before : block);
      }
      block_before = block;
      WaitForWgmmas<0>();
      PinRegisters(d_k);
      PinRegisters(d_v);
      queries_.Release();
      if (step.Is(Step::kLast)) EndTile(step, warp, d_k, d_v, outbox);
    }
    outbox.Close();
  }

  // Computes a step's weights and d_product, and perhaps starts the product for d_v.
  __device__ void WeighAndDifferentiate(const Step& step, int warp, const Turns<kGradientGroups>& turns,
                                        Rounded& rounded_weights, Rounded& d_products,
                                        float (&d_v)[kValueFeatures / 2]) const {
    const int row = warp / kWarpsInGroup * kWgmmaRows;
    float products[kScores];
    float d_weights[kScores];
    turns.Wait();
    BeginWgmmas();
    MultiplyByTranspose<P::kType, kFeatures>(products, KeyTile(), row, QueryTile());
    CommitWgmmas();
    MultiplyByTranspose<P::kType, kValueFeatures>(d_weights, ValueTile(), row, OutGradientTile());
    CommitWgmmas();
    if constexpr (!kPassesTurnLate) turns.Pass();

    const TransposedScores<P> scores(op_, step, InShared<Facts>(FactsAddress()), warp);
    float weights[kScores];
    if constexpr (P::kIsPlain) {
      WaitForWgmmas<1>();
      PinRegisters(products);
      scores.Weigh(products, weights);
      if constexpr (kPassesTurnLate) turns.Pass();
      if constexpr (kStartsValuesEarly) {
        rounded_weights.Round(weights);
        StartProduct(rounded_weights, OutGradientTile(), step, d_v);
      }
      WaitForWgmmas<kStartsValuesEarly ? 1 : 0>();
      PinRegisters(d_weights);
      scores.Differentiate(weights, d_weights);
    } else {
      WaitForWgmmas<0>();
      PinRegisters(products);
      PinRegisters(d_weights);
      scores.WeighAndDifferentiate(products, weights, d_weights);
    }
    if constexpr (!kStartsValuesEarly) rounded_weights.Round(weights);
    d_products.Round(d_weights);
    scores.ClearKeysOutOfRange(d_products);
  }

  __device__ void EndTile(const Step& step, int warp, const float (&d_k)[kFeatures / 2],
                          const float (&d_v)[kValueFeatures / 2], Outbox& outbox) {
    float d_q[WarpOfSums::kSums];
    if constexpr (kLags) {
      StartQueryGradient(d_q, warp / kWarpsInGroup, /*waits=*/true);
      WaitForWgmmas<0>();
      PinRegisters(d_q);
      read_.Release();
    }
    keys_.Release();
    // The results pass through the rows that the warp will write next.
    written_.WaitUntilEmpty();
    const u32 staging = ExchangeTile(written_).address + warp * kStagingBytes;
    StoreKeyRows<P::kFeatures>(d_k, d_k_, step, warp, staging);
    StoreKeyRows<P::kValueFeatures>(d_v, d_v_, step, warp, staging);
    if constexpr (kLags) outbox.Post(d_q, scratch_.IndexOf(step.batch, step.head, step.query));
  }

  __device__ Step NextStep() const {
    queries_.WaitUntilFull();
    return Step::Read(StepAddress());
  }

  template <int kSums>
  __device__ static void StartProduct(Rounded& a, SharedTile<P::kQueryBlock> b, const Step& step,
                                      float (&sums)[kSums]) {
    a.Pin();
    PinRegisters(sums);
    BeginWgmmas();
    a.Multiply(sums, b, !step.Is(Step::kFirst));
    CommitWgmmas();
  }

  __device__ void StartQueryGradient(float (&d_q)[WarpOfSums::kSums], int group, bool waits) const {
    if (waits) read_.WaitUntilFull();
    const SharedTile<P::kKeyBlock> a{ExchangeTile(read_).Panel(kPanels == 1 ? group : 0)};
    const SharedTile<P::kKeyBlock> b{KeyTile().Panel(kPanels == 1 ? 0 : group)};
    // The writers leave this to the readers, which have no stores to wait for.
    FenceSharedWrites();
    BeginWgmmas();
#pragma unroll
    for (int key = 0; key < P::kKeyBlock; key += kWgmmaTerms) {
      Wgmma<P::kType, Major::kMN, Major::kMN>(d_q, a.Descriptor(key, 0), b.Descriptor(key, 0), key > 0);
    }
    CommitWgmmas();
  }

  template <int kColumns, int kSums, typename Element>
  __device__ static void StoreKeyRows(const float (&sums)[kSums], Element* to, const Step& step, int warp,
                                      u32 staging) {
    constexpr s64 kRowStride = s64{P::kKeyHeads} * kColumns;
    const int key = step.key() + warp * kWarpRows;
    const s64 split = step.head / kHeadsInTile % P::kSplits;
    to += ((split * P::kBatches + step.batch) * P::kKeys + key) * kRowStride + step.head / kHeadsInGroup * kColumns;
    StoreSums<P::kType>(sums, to, kRowStride, P::kKeys % P::kKeyBlock == 0 ? kWarpRows : P::kKeys - key, kColumns,
                        staging);
  }

  const P op_;
  const GradientScratch<P> scratch_;
  typename P::KeyGradient* const d_k_;
  typename P::ValueGradient* const d_v_;
  Ring<P::kKeyStages> keys_{TileMemory() + kKeyRingAt};
  Ring<P::kQueryStages> queries_{TileMemory() + kQueryRingAt};
  // These are two places in the one ring through which the warpgroups exchange d_product.
  Ring<P::kExchangeStages> written_{TileMemory() + kExchangeRingAt};
  Ring<P::kExchangeStages> read_{TileMemory() + kExchangeRingAt};
};

// The operands' addresses are only there for the maps.
template <typename P, typename... Extras>
__device__ void Differentiate(WarpOfSums* sums, QueryFacts<P::kQueryBlock>* facts, u8* flags,
                              typename P::KeyGradient* d_k, typename P::ValueGradient* d_v, const u8* mask_classes,
                              AnyPointer, AnyPointer, AnyPointer, AnyPointer, Extras... extras, const TensorMap& q,
                              const TensorMap& k, const TensorMap& v, const TensorMap& d_out) {
  Gradient<P>({{extras...}, mask_classes}, {sums, facts, flags}, d_k, d_v).Run(q, k, v, d_out);
}

}  // namespace hlofarm::kernels::hopper
