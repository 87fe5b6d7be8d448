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
  // A weight stays far within the range of f16.
  static constexpr float kSlack = 5;
  // Up to this size, a reference loses next to nothing when it is multiplied before it is subtracted.
  static constexpr float kModerate = 64;

  __device__ RunningSoftmax() {
    Unrolled<kOwnRows>([&](int row) { references[row] = kLowestFloat; });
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
    const auto score_all = [&] { for_each([&](float& x, ScoreIndex at, bool) { x = op.Score(x, at); }); };
    if constexpr (!Op::kOnlyScales) score_all();
    // Most tiles are wholly visible, and change no reference. Their exponents then take one instruction each.
    const float scale = Op::kOnlyScales ? op.Score(1, index_of(0)) : 1;
    float slope = scale * kLog2E;
    float offsets[kOwnRows];
    bool keeps_references = !step.is_partial;
    if (keeps_references) {
      Unrolled<kOwnRows>([&](int row) {
        keeps_references &=
            (LargestOfLane(scores, row) * scale <= references[row] + kSlack) & (fabsf(references[row]) <= kModerate);
        offsets[row] = references[row] * kLog2E;
      });
      keeps_references = __all_sync(kAllLanes, keeps_references);
    }
    if (!keeps_references) {
      if constexpr (Op::kOnlyScales) score_all();
      if ((kCanHide<Op> || Op::kKeys % kTile != 0) && step.is_partial) {
        for_each([&](float& x, ScoreIndex at, bool is_key) {
          const float score = IsVisible(op, at) ? x : hidden_score;
          x = is_key ? score : MinusInfinity();
        });
      }
      Unrolled<kOwnRows>([&](int row) {
        RaiseAndSubtractReference(scores, row);
        offsets[row] = 0;
      });
      slope = kLog2E;
    }
    Unrolled<kOwnRows>([&](int row) {
      float total = 0;
      Unrolled<Scores::kOwnColumns>([&](int column) {
        scores(row, column) = FastExp2(fmaf(scores(row, column), slope, -offsets[row]));
        total = column == 0 ? scores(row, column) : total + scores(row, column);
      });
      totals[row] += total;
    });
    if constexpr (Op::kHasDropout) for_each([&](float& x, ScoreIndex at, bool) { x *= op.Dropout(at); });
    sums.Add(scores, keys + Keys::kValuesOffset);
  }

  static __device__ __forceinline__ float LargestOfLane(Scores& scores, int row) {
    float most = scores(row, 0);
    Unrolled<Scores::kOwnColumns - 1>([&](int column) { most = fmaxf(most, scores(row, column + 1)); });
    return most;
  }

  __device__ __forceinline__ void RaiseAndSubtractReference(Scores& scores, int row) {
    float most = fmaxf(references[row], LargestOfLane(scores, row));
    most = fmaxf(most, __shfl_xor_sync(kAllLanes, most, 1));
    most = fmaxf(most, __shfl_xor_sync(kAllLanes, most, 2));
    const float factor = Weight(references[row], most);
    Unrolled<Scores::kOwnColumns>([&](int column) { scores(row, column) -= most; });
    references[row] = most;
    totals[row] *= factor;
    sums.Scale(row, factor);
  }

  RowSums<typename Arrays::Values, kStrips> sums;
  // The weights of a row are relative to this one of its scores, which is at most kSlack below the largest.
  float references[kOwnRows];
  float totals[kOwnRows] = {};  // Each lane of a quad has a part.
};

}  // namespace hlofarm::kernels::attention
