// A softmax that takes its scores one tile at a time, and keeps only their weighted sum of values.
#pragma once

#include "backends/attention/walk.cuh"

namespace hlofarm::kernels::attention {

inline constexpr float kLog2E = 1.44269504F;

__device__ inline float MinusInfinity() { return WithBits<float>(0xff800000U); }
// The difference comes first, because a hidden score may be so large that its multiple would overflow.
__device__ inline float Weight(float score, float largest) { return FastExp2((score - largest) * kLog2E); }

// Writes a row's log-sum-exp and its remainder. A row in which no key has any weight gets NaN.
__device__ inline void WriteLogSumExp(float largest, float total, float& log_sum_exp, float& remainder) {
  const float logarithm = total == 0 ? WithBits<float>(0x7fffffffU) : logf(total);
  const float rounded = largest + logarithm;
  log_sum_exp = rounded;
  remainder = (largest - rounded) + logarithm;
}

// The state of a warp's rows.
template <typename Op, typename Arrays, int kStrips, int kTile>
struct RunningSoftmax {
  using Scores = Fragment<kStrips, kTile>;
  using Keys = KeyTile<Op, Arrays, kTile>;
  static constexpr int kOwnRows = Scores::kOwnRows;

  __device__ RunningSoftmax() {
    Unrolled<kOwnRows>([&](int row) { largest[row] = kLowestFloat; });
  }

  // `index_of` gives the index of one of the lane's rows, with any key.
  __device__ __forceinline__ void Add(const Op& op, const u8* queries, const u8* keys, Step step, float hidden_score,
                                      auto index_of) {
    Scores scores = MultiplyRows<typename Arrays::Keys, kStrips, kTile>(queries, keys);
    const auto for_each = [&](auto visit) {
      Unrolled<kOwnRows * Scores::kOwnColumns>([&](int i) {
        const int row = i / Scores::kOwnColumns;
        const int column = i % Scores::kOwnColumns;
        const int key = step.tile * kTile + Scores::ColumnOf(column);
        ScoreIndex at = index_of(row);
        at.key = InRange<Op::kKeys, kTile>(key);
        visit(scores(row, column), at, at.key == key);
      });
    };
    for_each([&](float& x, ScoreIndex at, bool) { x = op.Score(x, at); });
    if ((kCanHide<Op> || Op::kKeys % kTile != 0) && step.is_partial) {
      for_each([&](float& x, ScoreIndex at, bool is_key) {
        const float score = IsVisible(op, at) ? x : hidden_score;
        x = is_key ? score : MinusInfinity();
      });
    }
    Unrolled<kOwnRows>([&](int row) { Exponentiate(scores, row); });
    if constexpr (Op::kHasDropout) for_each([&](float& x, ScoreIndex at, bool) { x *= op.Dropout(at); });
    sums.Add(scores, keys + Keys::kValuesOffset);
  }

  // Turns a row of scores into weights, and rescales what came before them.
  __device__ __forceinline__ void Exponentiate(Scores& scores, int row) {
    float most = largest[row];
    Unrolled<Scores::kOwnColumns>([&](int column) { most = fmaxf(most, scores(row, column)); });
    most = fmaxf(most, __shfl_xor_sync(kAllLanes, most, 1));
    most = fmaxf(most, __shfl_xor_sync(kAllLanes, most, 2));
    const float factor = Weight(largest[row], most);
    float total = 0;
    Unrolled<Scores::kOwnColumns>(
        [&](int column) { total += scores(row, column) = Weight(scores(row, column), most); });
    largest[row] = most;
    totals[row] = totals[row] * factor + total;
    sums.Scale(row, factor);
  }

  RowSums<typename Arrays::Values, kStrips> sums;
  float largest[kOwnRows];
  float totals[kOwnRows] = {};  // Each lane of a quad has a part.
};

}  // namespace hlofarm::kernels::attention
