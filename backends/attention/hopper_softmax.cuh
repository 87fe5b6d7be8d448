// The running softmax of the forward attention kernel for sm_90.
#pragma once

#include "backends/attention/hopper_schedule.cuh"

namespace hlofarm::kernels::hopper {

// The state of a thread's two rows. Four neighbouring lanes share each row.
template <typename P>
class RunningSoftmax {
 public:
  static constexpr int kScores = P::kKeyBlock / 2;

  // Turns a block's products into weights relative to new bases. `query` is the thread's first. Sets the `factors` by
  // which the rows' earlier sums must be multiplied.
  __device__ void Weigh(float (&values)[kScores], const P& op, const Step& step, int query, float (&factors)[2]) {
    const int key = step.key() + FirstColumn();
    const auto at = [&](int i) { return IndexInRange<P>(step, query + RowOf(i), key + ColumnOf(i)); };
    const bool is_edge = (kCanHide<P> || P::kKeys % P::kKeyBlock != 0) && step.Is(Step::kEdge);
    float bases[2];
    if (P::kIsScaled && !is_edge && FindBases(values, P::kScale, bases)) {
#pragma unroll
      for (int i = 0; i < kScores; ++i)
        values[i] = Exp2(fmaf(values[i], P::kScale * kLog2E, -bases[HalfOf(i)] * kLog2E));
    } else {
#pragma unroll
      for (int i = 0; i < kScores; ++i) values[i] = ScoreOf(op, values[i], at(i));
      if (P::kIsScaled || is_edge) {
#pragma unroll
        for (int i = 0; i < kScores; ++i) {
          if (!(IsInBand<P>(key - query, ColumnOf(i) - RowOf(i)) & op.Mask(at(i)))) values[i] = P::HiddenScore();
          if (P::kKeys % P::kKeyBlock != 0 && ColumnOf(i) >= P::kKeys - key) values[i] = -kInfinity;
        }
      }
      FindBases(values, 1, bases);
      // The greatest score must give exactly zero here, however large it is.
#pragma unroll
      for (int i = 0; i < kScores; ++i) {
        const float base = bases[HalfOf(i)];
        values[i] = Exp2(__fsub_rn(values[i], base == -kInfinity ? 0 : base) * kLog2E);
      }
    }
    Add(values, bases, factors);
    if constexpr (P::kHasDropout) {
#pragma unroll
      for (int i = 0; i < kScores; ++i) values[i] *= op.Dropout(at(i));
    }
  }

  __device__ float base(int half) const { return bases_[half]; }

  // Returns the whole row's sum of exp(score - base).
  __device__ float Total(int half) const {
    const float total = totals_[half] + __shfl_xor_sync(kAllLanes, totals_[half], 1);
    return total + __shfl_xor_sync(kAllLanes, total, 2);
  }

 private:
  // A row's base follows its maximum only in jumps of more than this, so that most blocks rescale nothing.
  // Dropout may scale the weights further, for which f16 has little room.
  static constexpr float kSlack = P::kHasDropout ? 0 : 4;

  // Finds the bases for scores that are `values` times `scale`. Returns whether all of the warp's are modest.
  __device__ bool FindBases(const float (&values)[kScores], float scale, float (&bases)[2]) const {
    // Each row has two chains of maxima, to hide the instruction's latency.
    float maxima[4] = {values[0], values[1], values[2], values[3]};
#pragma unroll
    for (int i = 4; i < kScores; ++i) maxima[i % 4] = fmaxf(maxima[i % 4], values[i]);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float maximum = __fmul_rn(fmaxf(maxima[2 * half], maxima[2 * half + 1]), scale);
      maximum = fmaxf(maximum, __shfl_xor_sync(kAllLanes, maximum, 1));
      maximum = fmaxf(maximum, __shfl_xor_sync(kAllLanes, maximum, 2));
      bases[half] = maximum - bases_[half] > kSlack ? maximum : bases_[half];
    }
    return __all_sync(kAllLanes, fmaxf(fabsf(bases[0]), fabsf(bases[1])) <= kMaxModestScore);
  }

  // Summing each block from zero keeps the error of a long row small.
  __device__ void Add(const float (&weights)[kScores], const float (&bases)[2], float (&factors)[2]) {
    float sums[4] = {weights[0], weights[1], weights[2], weights[3]};
#pragma unroll
    for (int i = 4; i < kScores; ++i) sums[i % 4] += weights[i];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      factors[half] = bases[half] == bases_[half] ? 1 : Exp2((bases_[half] - bases[half]) * kLog2E);
      totals_[half] = fmaf(totals_[half], factors[half], sums[2 * half] + sums[2 * half + 1]);
      bases_[half] = bases[half];
    }
  }

  float bases_[2] = {-kInfinity, -kInfinity};
  float totals_[2] = {0, 0};  // Each is the lane's part.
};

}  // namespace hlofarm::kernels::hopper
