// The running softmax of the forward attention kernel for sm_90.
//
// A weight is exp(score - base). The base need not be the row's maximum: any number will do that keeps the weights in
// range. So a block is first weighed with the bases that its rows have, which start at zero, and its sums show whether
// that was right. Only if not are maxima found, and earlier sums rescaled.
#pragma once

#include "backends/attention/hopper_schedule.cuh"

namespace hlofarm::kernels::hopper {

// The state of a thread's two rows. Four neighbouring lanes share each row. `query` is always the thread's first.
template <typename P>
class RunningSoftmax {
 public:
  static constexpr int kScores = P::kKeyBlock / 2;
  using Products = float[kScores];
  using Weights = RegisterTile<P::kType, P::kKeyBlock>;

  // Weighs a block with the present bases. If that fails in any row of the warp, returns false and keeps its state.
  __device__ bool TryToWeigh(const Products& products, const P& op, const Step& step, int query, Weights& weights) {
    if (P::kHasDropout || !are_modest_) return false;
    if (!IsEdge(step)) return TryWithBases<false>(products, op, step, query, weights);
    // A first block with hidden scores seldom shows that the bases are low enough.
    if (!P::kIsScaled || step.Is(Step::kFirst)) return false;
    return TryWithBases<true>(products, op, step, query, weights);
  }

  // Weighs a block with bases that are at least its maxima. Sets the `factors` for the rows' earlier sums.
  __device__ void Weigh(const Products& products, const P& op, const Step& step, int query, Weights& weights,
                        float (&factors)[2]) {
    float values[kScores];
#pragma unroll
    for (int i = 0; i < kScores; ++i) values[i] = ScoreOf(op, products[i], IndexOf(step, query, i));
    if (kHasEdges && (P::kIsScaled || IsEdge(step))) {
#pragma unroll
      for (int i = 0; i < kScores; ++i) values[i] = Hide(op, step, query, i, values[i], P::HiddenScore(), -kInfinity);
    }
    RaiseBases(values, step.Is(Step::kFirst), factors);
    float sums[2] = {};
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      // The greatest score must give exactly zero here, however large it is.
      const float base = bases_[HalfOf(i)];
      values[i] = Exp2(__fsub_rn(values[i], base == -kInfinity ? 0 : base) * kLog2E);
      sums[HalfOf(i)] += values[i];
      if constexpr (P::kHasDropout) values[i] *= op.Dropout(IndexOf(step, query, i));
    }
    weights.Round(values);
#pragma unroll
    for (int half = 0; half < 2; ++half) totals_[half] = fmaf(totals_[half], factors[half], sums[half]);
  }

  __device__ float base(int half) const { return bases_[half]; }

  // Returns the sum of the whole row's weights.
  __device__ float Total(int half) const {
    const float total = totals_[half] + __shfl_xor_sync(kAllLanes, totals_[half], 1);
    return total + __shfl_xor_sync(kAllLanes, total, 2);
  }

 private:
  static constexpr bool kHasEdges = kCanHide<P> || P::kKeys % P::kKeyBlock != 0;
  // The bounds on a lane's sum of a block's weights, of which only a row's first block must reach the lower. They keep
  // weights of f16 precise and finite. With bf16, they leave most of the range of f32 to the values.
  static constexpr float kMinSum = P::kType == HalfType::kF16 ? 1 : 0x1p-32f;
  static constexpr float kMaxSum = P::kType == HalfType::kF16 ? 0x1p15f : 0x1p32f;

  __device__ static bool IsEdge(const Step& step) { return kHasEdges && step.Is(Step::kEdge); }

  __device__ static ScoreIndex IndexOf(const Step& step, int query, int i) {
    return IndexInRange<P>(step, query + RowOf(i), step.key() + FirstColumn() + ColumnOf(i));
  }

  // Chooses among three numbers for the thread's score `i`.
  __device__ static float Hide(const P& op, const Step& step, int query, int i, float if_visible, float if_hidden,
                               float if_out_of_range) {
    const int key = step.key() + FirstColumn();
    const bool is_visible = IsInBand<P>(key - query, ColumnOf(i) - RowOf(i)) & op.Mask(IndexOf(step, query, i));
    const float in_range = is_visible ? if_visible : if_hidden;
    return P::kKeys % P::kKeyBlock == 0 || ColumnOf(i) < P::kKeys - key ? in_range : if_out_of_range;
  }

  template <bool kIsEdge>
  __device__ bool TryWithBases(const Products& products, const P& op, const Step& step, int query, Weights& weights) {
    const float shifts[2] = {-bases_[0] * kLog2E, -bases_[1] * kLog2E};
    float values[kScores];
    // Summing each block from zero keeps the error of a long row small.
    float sums[2] = {};
#pragma unroll
    for (int i = 0; i < kScores; ++i) {
      const float shift = shifts[HalfOf(i)];
      const float value = P::kIsScaled ? products[i] : op.Score(products[i], IndexOf(step, query, i));
      float power = fmaf(value, P::kScale * kLog2E, shift);
      if constexpr (kIsEdge) power = Hide(op, step, query, i, power, fmaf(P::HiddenScore(), kLog2E, shift), -kInfinity);
      values[i] = Exp2(power);
      sums[HalfOf(i)] += values[i];
    }
    weights.Round(values);
    // Otherwise the compiler would round only after the vote, and not between the exponentials.
    weights.Pin();
    const float least = step.Is(Step::kFirst) ? kMinSum : 0;
    const bool fits = (sums[0] >= least) & (sums[0] <= kMaxSum) & (sums[1] >= least) & (sums[1] <= kMaxSum);
    if (!__all_sync(kAllLanes, fits)) return false;
    totals_[0] += sums[0];
    totals_[1] += sums[1];
    return true;
  }

  __device__ void RaiseBases(const float (&scores)[kScores], bool is_first, float (&factors)[2]) {
    // Each row has two chains of maxima, to hide the instruction's latency.
    float maxima[4] = {scores[0], scores[1], scores[2], scores[3]};
#pragma unroll
    for (int i = 4; i < kScores; ++i) maxima[i % 4] = fmaxf(maxima[i % 4], scores[i]);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float before = is_first ? -kInfinity : bases_[half];
      float base = fmaxf(before, fmaxf(maxima[2 * half], maxima[2 * half + 1]));
      base = fmaxf(base, __shfl_xor_sync(kAllLanes, base, 1));
      base = fmaxf(base, __shfl_xor_sync(kAllLanes, base, 2));
      factors[half] = base == before ? 1 : Exp2((before - base) * kLog2E);
      bases_[half] = base;
    }
    are_modest_ = __all_sync(kAllLanes, fmaxf(fabsf(bases_[0]), fabsf(bases_[1])) <= kMaxModestScore);
  }

  float bases_[2] = {0, 0};
  float totals_[2] = {0, 0};  // Each is the lane's part.
  bool are_modest_ = true;    // Whether all of the warp's bases are.
};

}  // namespace hlofarm::kernels::hopper
