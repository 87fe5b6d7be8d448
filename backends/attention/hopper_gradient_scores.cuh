// The arithmetic on each score in attention's gradient for sm_90.
#pragma once

#include "backends/attention/hopper_gradient_rows.cuh"

namespace hlofarm::kernels::hopper {

// A thread's share of a step's scores, whose rows are keys. It refers to its constructor's arguments.
// `d_weights` are the products of d_out and v, and each function that takes them turns them into d_product.
template <typename P>
class TransposedScores {
 public:
  static constexpr int kScores = P::kQueryBlock / 2;
  using Values = float[kScores];

  __device__ TransposedScores(const P& op, const Step& step, const QueryFacts<P::kQueryBlock>& facts, int warp)
      : op_(op),
        step_(step),
        facts_(facts),
        query_(step.query + FirstColumn()),
        key_(step.key() + warp * kWarpRows + FirstRow()) {}

  // These two are for a plain problem, whose weights need not wait for `d_weights`. A query out of range has none.
  __device__ void Weigh(const Values& products, Values& weights) const {
    if (step_.Is(Step::kEdge)) {
#pragma unroll
      for (int i = 0; i < kScores; ++i) weights[i] = Weight(products[i], i);
    } else {
#pragma unroll
      for (int i = 0; i < kScores; ++i)
        weights[i] = Exp2(fmaf(products[i], P::kScale * kLog2E, -FactOf(facts_.shifts, i)));
    }
  }
  __device__ void Differentiate(const Values& weights, Values& d_weights) const {
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      d_weights[i] = weights[i] * fmaf(d_weights[i], P::kGradientScale, -FactOf(facts_.out_products, i));
    }
    if (!step_.Is(Step::kEdge)) return;
#pragma unroll
    for (int i = 0; i < kScores; ++i) d_weights[i] = HasGradient(i) ? d_weights[i] : 0;
  }

  __device__ void WeighAndDifferentiate(const Values& products, Values& weights, Values& d_weights) const {
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      const ScoreIndex at = IndexOf(i);
      const float weight = Weight(products[i], i);
      const float dropout = op_.Dropout(at);
      const float d_score = weight * (dropout * d_weights[i] - FactOf(facts_.out_products, i));
      const float d_product = op_.Gradient(products[i], d_score, at);
      const bool is_query = at.query == query_ + ColumnOf(i);
      weights[i] = is_query ? weight * dropout : 0;
      d_weights[i] = is_query && HasGradient(i) ? d_product : 0;
    }
  }

  // The weights of a key out of range may be anything, since they only reach a row of d_v that is not stored.
  __device__ void ClearKeysOutOfRange(RegisterTile<P::kType, P::kQueryBlock>& d_products) const {
    if (P::kKeys % P::kKeyBlock != 0 && step_.key() + P::kKeyBlock > P::kKeys) {
#pragma unroll
      for (int i = 0; i < kScores; i += 2) {
        if (key_ + RowOf(i) >= P::kKeys) d_products.pairs[i / 8][i / 2 % 4] = 0;
      }
    }
  }

 private:
  // Returns the fact of the query of score `i`.
  __device__ static float FactOf(const float (&facts)[P::kQueryBlock], int i) {
    const float4 four = reinterpret_cast<const float4*>(facts)[i / 8 * 4 + Lane() % 4];
    return i % 8 < 4 ? (i % 2 == 0 ? four.x : four.y) : (i % 2 == 0 ? four.z : four.w);
  }

  __device__ ScoreIndex IndexOf(int i) const { return IndexInRange<P>(step_, query_ + ColumnOf(i), key_ + RowOf(i)); }
  __device__ bool IsVisible(int i) const {
    return IsInBand<P>(key_ - query_, RowOf(i) - ColumnOf(i)) & op_.Mask(IndexOf(i));
  }

  __device__ bool HasGradient(int i) const { return P::kHiddenScoresHaveGradients || IsVisible(i); }

  __device__ float Weight(float product, int i) const {
    const float score = ScoreOf(op_, product, IndexOf(i));
    const float excess = __fsub_rn(IsVisible(i) ? score : P::HiddenScore(), FactOf(facts_.bases, i));
    return Exp2(fmaf(excess, kLog2E, -FactOf(facts_.shifts, i)));
  }

  const P& op_;
  const Step& step_;
  const QueryFacts<P::kQueryBlock>& facts_;
  // The place of the thread's first score.
  const int query_;
  const int key_;
};

}  // namespace hlofarm::kernels::hopper
