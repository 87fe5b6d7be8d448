// Attention's gradient for sm_90. A block takes one tile of 128 keys after another, and each of its two consuming
// warpgroups keeps d_k and d_v for 64 of them in registers. In each step they meet one block of queries. The scores are
// computed transposed, so that the weights and their gradients are left operands as they lie in registers. Only d_q
// needs the gradients of both warpgroups, which pass through shared memory. It is added to sums in the scratch.
#pragma once

#include "backends/attention/hopper_gradient_rows.cuh"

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
      for (int stage = 0; stage < kExchangeStages; ++stage) Exchanged()[stage].Init(kGradientWarps);
      FenceBarrierInit();
    }
    __syncthreads();
    WaitForEarlierKernel();
    const int warp = WarpIndex();
    if (warp < kWarpsInGroup) {
      ShrinkRegisters<40>();
      if (warp == 0) Produce(q, k, v, d_out);
    } else {
      GrowRegisters<232>();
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
  // A warpgroup that starts to write a step's gradients knows that the other has read those of two steps before.
  static constexpr int kExchangeStages = 2;

  static constexpr int kKeyBytes = kPanels * P::kKeyBlock * kRowBytes;
  static constexpr int kQueryBytes = kPanels * P::kQueryBlock * kRowBytes;
  static constexpr int kExchangeBytes = 2 * P::kKeyBlock * P::kQueryBlock;
  static constexpr int kWarpStagingBytes = sizeof(WarpOfSums);

  // These are offsets in shared memory. The keys come first, each stage with its values. Queries have their d_out.
  static constexpr int kQueriesAt = P::kKeyStages * 2 * kKeyBytes;
  static constexpr int kExchangeAt = kQueriesAt + P::kQueryStages * 2 * kQueryBytes;
  static constexpr int kStagingAt = kExchangeAt + kExchangeStages * kExchangeBytes;
  static constexpr int kFactsAt = kStagingAt + kGradientWarps * kWarpStagingBytes;
  static constexpr int kStepsAt = kFactsAt + P::kQueryStages * sizeof(Facts);
  static constexpr int kKeyRingAt = kStepsAt + P::kQueryStages * sizeof(Step);
  static constexpr int kQueryRingAt = kKeyRingAt + Ring<P::kKeyStages>::kBytes;
  static constexpr int kExchangedAt = kQueryRingAt + Ring<P::kQueryStages>::kBytes;
  static_assert(kExchangedAt + kExchangeStages * Mbarrier::kBytes <= P::kSharedBytes);

  __device__ SharedTile<P::kKeyBlock> KeyTile() const { return {TileMemory() + keys_.stage() * 2 * kKeyBytes}; }
  __device__ SharedTile<P::kKeyBlock> ValueTile() const { return {KeyTile().address + kKeyBytes}; }
  __device__ SharedTile<P::kQueryBlock> QueryTile() const {
    return {TileMemory() + kQueriesAt + queries_.stage() * 2 * kQueryBytes};
  }
  __device__ SharedTile<P::kQueryBlock> OutGradientTile() const { return {QueryTile().address + kQueryBytes}; }
  __device__ u32 FactsAddress() const { return TileMemory() + kFactsAt + queries_.stage() * sizeof(Facts); }
  __device__ u32 StepAddress() const { return TileMemory() + kStepsAt + queries_.stage() * sizeof(Step); }
  __device__ static u32 Staging(int warp) { return TileMemory() + kStagingAt + warp * kWarpStagingBytes; }
  __device__ static Mbarrier Exchanged() { return {TileMemory() + kExchangedAt}; }

  __device__ void Produce(const TensorMap& q, const TensorMap& k, const TensorMap& v, const TensorMap& d_out) {
    constexpr int kTilesOfBatch = P::kKeyHeads * P::kSplits;
    TileSchedule<P::kOrder, P::kBatches * kTilesOfBatch, CountBlocks(P::kKeys, P::kKeyBlock)> tile;
    for (int round = 0, rounds = tile.Rounds(); round < rounds; ++round) {
      if (!tile.Find(round)) continue;
      const int batch = tile.head / kTilesOfBatch;
      const int first_head = tile.head % kTilesOfBatch * kHeadsInTile;
      const int key = tile.rank * P::kKeyBlock;
      const bool has_unusual = HasUnusualQueries(batch, first_head);
      BlockRange<P::kQueries, P::kQueryBlock> range;
      if (!has_unusual) range.Narrow(key - P::kMaxOffset, key + P::kKeyBlock - 1 - P::kMinOffset);
      // Under a causal band, going down and then up keeps the tiles of a head at the same queries, and so in the cache.
      const auto step_of = [&](int index) -> Step {
        const int block = round % 2 == 0 ? range.end - 1 - index / kHeadsInTile : range.begin + index / kHeadsInTile;
        return {batch, first_head + index % kHeadsInTile, block * P::kQueryBlock, key};
      };
      const auto class_of = [&](int index) {
        const Step step = step_of(index);
        if (has_unusual && scratch_.is_unusual[scratch_.IndexOf(batch, step.head, step.query)])
          return TileClass::kPartial;
        return ClassOfBlock<P>(op_, batch, step.head, step.query, key);
      };
      ForEachStep((range.end - range.begin) * kHeadsInTile, class_of, [&](int index, int flags) {
        Step step = step_of(index);
        step.key_and_flags |= flags;
        LoadQueries(step, q, d_out);
        if (step.Is(Step::kFirst)) LoadKeys(step, k, v);
      });
    }
    queries_.WaitUntilEmpty();
    if (ElectOne()) {
      InShared<Step>(StepAddress()) = {.key_and_flags = Step::kStop};
      queries_.full().Arrive();
    }
  }

  __device__ bool HasUnusualQueries(int batch, int first_head) const {
    const bool* flags = scratch_.is_unusual + scratch_.IndexOf(batch, first_head, 0);
    bool has_any = false;
#pragma unroll 8
    for (int i = Lane(); i < kHeadsInTile * kQueryBlocks; i += kWarpSize) has_any |= flags[i];
    return __any_sync(kAllLanes, has_any);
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
    keys_.WaitUntilEmpty();
    if (ElectOne()) {
      keys_.full().ArriveAndExpect(2 * kKeyBytes);
      LoadTile<kPanels>(KeyTile(), k, step.batch, step.head / kHeadsInGroup, step.key(), keys_.full());
      LoadTile<kPanels>(ValueTile(), v, step.batch, step.head / kHeadsInGroup, step.key(), keys_.full());
    }
    keys_.Advance();
  }

  __device__ void Consume(int warp) {
    const int group = warp / kWarpsInGroup;
    float d_k[kFeatures / 2] = {};
    float d_v[kValueFeatures / 2] = {};
    RingPosition<kExchangeStages> exchange;
    while (true) {
      queries_.WaitUntilFull();
      const Step step = Step::Read(StepAddress());
      if (step.Is(Step::kStop)) break;
      if (step.Is(Step::kFirst)) keys_.WaitUntilFull();

      float products[kScores];
      float d_weights[kScores];
      BeginWgmmas();
      MultiplyByTranspose<P::kType, kFeatures>(products, KeyTile(), group * kWgmmaRows, QueryTile());
      CommitWgmmas();
      MultiplyByTranspose<P::kType, kValueFeatures>(d_weights, ValueTile(), group * kWgmmaRows, OutGradientTile());
      CommitWgmmas();
      Rounded weights;
      Rounded d_products;
      if (P::kIsPlain && !step.Is(Step::kEdge)) {
        WeighPlainly(products, d_weights);
      } else {
        WeighInFull(products, d_weights, step, step.key() + warp * kWarpRows + FirstRow());
      }
      weights.Round(products);
      d_products.Round(d_weights);

      const SharedTile<P::kKeyBlock> exchanged{TileMemory() + kExchangeAt + exchange.stage * kExchangeBytes};
      d_products.Store(exchanged, warp * kWarpRows);
      FenceSharedWrites();
      __syncwarp();
      if (Lane() == 0) Exchanged()[exchange.stage].Arrive();
      weights.Pin();
      d_products.Pin();
      PinRegisters(d_k);
      PinRegisters(d_v);
      BeginWgmmas();
      weights.Multiply(d_v, OutGradientTile(), !step.Is(Step::kFirst));
      CommitWgmmas();

      Exchanged()[exchange.stage].Wait(exchange.parity);
      exchange.Advance();
      float d_q[WarpOfSums::kSums];
      const SharedTile<P::kKeyBlock> a{exchanged.Panel(kPanels == 1 ? group : 0)};
      const SharedTile<P::kKeyBlock> b{KeyTile().Panel(kPanels == 1 ? 0 : group)};
      BeginWgmmas();
#pragma unroll
      for (int key = 0; key < P::kKeyBlock; key += kWgmmaTerms) {
        Wgmma<P::kType, Major::kMN, Major::kMN>(d_q, a.Descriptor(key, 0), b.Descriptor(key, 0), key > 0);
      }
      CommitWgmmas();
      d_products.Multiply(d_k, QueryTile(), !step.Is(Step::kFirst));
      CommitWgmmas();
      WaitForWgmmas<1>();
      PinRegisters(d_q);
      if (step.Is(Step::kLast)) keys_.Release();
      AddQueryGradient(d_q, step, warp);
      WaitForWgmmas<0>();
      queries_.Release();
      PinRegisters(d_k);
      PinRegisters(d_v);
      if (step.Is(Step::kLast)) {
        WaitForStaging();
        StoreKeyRows<P::kFeatures>(d_k, d_k_, step, warp);
        StoreKeyRows<P::kValueFeatures>(d_v, d_v_, step, warp);
      }
    }
    WaitForStores<0>();
  }

  // Returns the fact of the query of sum `i`.
  __device__ static float FactOf(const float (&facts)[P::kQueryBlock], int i) {
    const float4 four = reinterpret_cast<const float4*>(facts)[i / 8 * 4 + Lane() % 4];
    return i % 8 < 4 ? (i % 2 == 0 ? four.x : four.y) : (i % 2 == 0 ? four.z : four.w);
  }

  // These two wait for both products. They turn the first into the weights, and the second into d_product.
  __device__ void WeighPlainly(float (&products)[kScores], float (&d_weights)[kScores]) const {
    const Facts& facts = InShared<Facts>(FactsAddress());
    WaitForWgmmas<1>();
    PinRegisters(products);
#pragma unroll
    for (int i = 0; i < kScores; ++i)
      products[i] = Exp2(fmaf(products[i], P::kScale * kLog2E, -FactOf(facts.shifts, i)));
    PinRegisters(products);
    // This returns at once, but its loop keeps the assembler from moving the next wait above the exponentials.
    queries_.WaitUntilFull();
    WaitForWgmmas<0>();
    PinRegisters(d_weights);
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      d_weights[i] = products[i] * fmaf(d_weights[i], P::kGradientScale, -FactOf(facts.out_products, i));
    }
  }

  // `first_key` is that of the thread.
  __device__ void WeighInFull(float (&products)[kScores], float (&d_weights)[kScores], const Step& step,
                              int first_key) const {
    const Facts& facts = InShared<Facts>(FactsAddress());
    const int first_query = step.query + FirstColumn();
    WaitForWgmmas<0>();
    PinRegisters(products);
    PinRegisters(d_weights);
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      const ScoreIndex at = IndexInRange<P>(step, first_query + ColumnOf(i), first_key + RowOf(i));
      const bool is_visible = IsInBand<P>(first_key - first_query, RowOf(i) - ColumnOf(i)) & op_.Mask(at);
      const float score = ScoreOf(op_, products[i], at);
      const float excess = __fsub_rn(is_visible ? score : P::HiddenScore(), FactOf(facts.bases, i));
      const float weight = Exp2(fmaf(excess, kLog2E, -FactOf(facts.shifts, i)));
      const float dropout = op_.Dropout(at);
      const float d_score = weight * fmaf(d_weights[i], dropout * P::kGradientScale, -FactOf(facts.out_products, i));
      const float d_product = P::kIsPlain ? d_score : op_.Gradient(products[i], d_score, at);
      // A plain query out of range has no weight already. A key out of range only reaches d_q.
      const bool is_query = P::kIsPlain || at.query == first_query + ColumnOf(i);
      const bool is_key = at.key == first_key + RowOf(i);
      products[i] = is_query ? weight * dropout : 0;
      d_weights[i] = is_query && is_key && (is_visible || P::kHiddenScoresHaveGradients) ? d_product : 0;
    }
  }

  __device__ static void WaitForStaging() {
    WaitForStoresToRead<0>();
    __syncwarp();
  }

  __device__ void AddQueryGradient(const float (&d_q)[WarpOfSums::kSums], const Step& step, int warp) const {
    WarpOfSums& sums = scratch_.sums[scratch_.IndexOf(step.batch, step.head, step.query) * kGradientWarps + warp];
    WaitForStaging();
#pragma unroll
    for (int i = 0; i < WarpOfSums::kSums; i += 4) {
      InShared<WarpOfSums>(Staging(warp)).vectors[i / 4][Lane()] = {d_q[i], d_q[i + 1], d_q[i + 2], d_q[i + 3]};
    }
    FenceSharedWrites();
    __syncwarp();
    if (ElectOne()) {
      AddFloats(Staging(warp), &sums.vectors[0][0].x, sizeof(sums));
      CommitStores();
    }
  }

  template <int kColumns, int kSums, typename Element>
  __device__ static void StoreKeyRows(const float (&sums)[kSums], Element* to, const Step& step, int warp) {
    constexpr s64 kRowStride = s64{P::kKeyHeads} * kColumns;
    const int key = step.key() + warp * kWarpRows;
    const s64 split = step.head / kHeadsInTile % P::kSplits;
    to += ((split * P::kBatches + step.batch) * P::kKeys + key) * kRowStride + step.head / kHeadsInGroup * kColumns;
    StoreSums<P::kType>(sums, to, kRowStride, P::kKeys % P::kKeyBlock == 0 ? kWarpRows : P::kKeys - key, kColumns,
                        Staging(warp));
  }

  const P op_;
  const GradientScratch<P> scratch_;
  typename P::KeyGradient* const d_k_;
  typename P::ValueGradient* const d_v_;
  Ring<P::kKeyStages> keys_{TileMemory() + kKeyRingAt};
  Ring<P::kQueryStages> queries_{TileMemory() + kQueryRingAt};
};

// The operands' addresses are only there for the maps.
template <typename P, typename... Extras>
__device__ void Differentiate(WarpOfSums* sums, QueryFacts<P::kQueryBlock>* facts, bool* is_unusual,
                              typename P::KeyGradient* d_k, typename P::ValueGradient* d_v, const u8* mask_classes,
                              AnyPointer, AnyPointer, AnyPointer, AnyPointer, Extras... extras, const TensorMap& q,
                              const TensorMap& k, const TensorMap& v, const TensorMap& d_out) {
  Gradient<P>({{extras...}, mask_classes}, {sums, facts, is_unusual}, d_k, d_v).Run(q, k, v, d_out);
}

}  // namespace hlofarm::kernels::hopper
