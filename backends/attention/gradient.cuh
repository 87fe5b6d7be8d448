// The gradient of attention, in two kernels that each compute the weights again. The first walks over keys for the
// gradient of the queries, and the second over queries for those of the keys and the values. So no two blocks add to
// the same element of those, and every run gives the same result.
#pragma once

#include "backends/attention/further_sums.cuh"
#include "backends/attention/softmax.cuh"

namespace hlofarm::kernels::attention {

// What the first kernel finds out about each query, and leaves for the second.
struct alignas(kRowFactsBytes) RowFacts {
  __device__ float WeightOf(float score) const { return FastExp2((score - log_sum_exp) * kLog2E - remainder_in_bits); }

  float log_sum_exp;
  float remainder_in_bits;
  float mean_weight_gradient;  // It is d_out . out.
};

// A bit for each of a lane's scores in a tile.
template <typename Scores>
class ScoreBits {
 public:
  __device__ void Set(int row, int column, bool value) { words_[row] |= u32{value} << column; }
  __device__ bool operator()(int row, int column) const { return (words_[row] >> column & 1) != 0; }

 private:
  static_assert(Scores::kOwnColumns <= 32);
  u32 words_[Scores::kOwnRows] = {};
};

// Replaces the products of queries and keys by the weights of the values, and the products of d_out and the values by
// the gradients of the first. `index_of` gives a score's index within range, and `is_valid` whether it was so already.
// visit(row, index, is_valid, terms) gets the terms of the further sums.
template <typename Op, typename Scores>
__device__ __forceinline__ void Differentiate(const Op& op, bool is_partial, Scores& products, Scores& gradients,
                                              auto index_of, auto is_valid, auto facts_of, auto visit) {
  const auto for_each = [](auto function) {
    Unrolled<Scores::kOwnRows * Scores::kOwnColumns>(
        [&](int i) { function(i % Scores::kOwnRows, i / Scores::kOwnRows); });
  };
  Scores weights;
  for_each([&](int row, int column) { weights(row, column) = op.Score(products(row, column), index_of(row, column)); });
  ScoreBits<Scores> hidden;
  if (kCanHide<Op> && is_partial) {
    for_each([&](int row, int column) {
      const bool is_visible = IsVisible(op, index_of(row, column));
      hidden.Set(row, column, !is_visible);
      weights(row, column) = is_visible ? weights(row, column) : Op::HiddenScore();
    });
  }
  const auto counts = [&](int row, int column) {
    return is_valid(row, column) && (Op::kHiddenScoresHaveGradients || !hidden(row, column));
  };
  for_each([&](int row, int column) {
    const ScoreIndex at = index_of(row, column);
    const RowFacts facts = facts_of(row, column);
    const float weight = facts.WeightOf(weights(row, column));
    const float dropout = op.Dropout(at);
    const float d_score = weight * (dropout * gradients(row, column) - facts.mean_weight_gradient);
    float terms[FurtherSums<Op, 1>::kRoom] = {};
    gradients(row, column) = op.Gradient(products(row, column), d_score, at, terms);
    products(row, column) = weight * dropout;
    for (float& term : terms) term = counts(row, column) ? term : 0;
    visit(row, at, is_valid(row, column), terms);
  });
  if (!is_partial) return;
  for_each([&](int row, int column) {
    products(row, column) = is_valid(row, column) ? products(row, column) : 0;
    gradients(row, column) = counts(row, column) ? gradients(row, column) : 0;
  });
}

// It fills `all_facts`. In `sees_hidden`, it marks each strip of queries in which hidden keys have any weight.
template <typename Op, typename Arrays, Tiling kTiling>
__device__ void QueryGradient(typename Arrays::Queries q, typename Arrays::Keys k, typename Arrays::Values v,
                              typename Arrays::OutGradient d_out, RowFacts* all_facts, u8* sees_hidden,
                              const u8* classes, typename Arrays::Out out, const float* log_sum_exps,
                              const float* remainders, typename Arrays::QueryGradient d_q, auto... extras_and_sums) {
  constexpr int kRows = kTiling.Rows();
  constexpr int kTile = kTiling.tile;
  constexpr int kStrips = kTiling.strips;
  constexpr int kThreads = kTiling.warps * kWarpSize;
  using Scores = Fragment<kStrips, kTile>;
  using Keys = KeyTile<Op, Arrays, kTile>;
  const Op op{extras_and_sums...};
  const QueryBlock<Op, Arrays, kRows> block;
  const int first = block.tile * kRows;
  const int first_of_warp = threadIdx.x / kWarpSize * kStrips * kStrip;
  u8* const queries = DynamicShared();
  u8* const out_gradients = queries + kRows * q.kSharedRowBytes;
  u8* const stages = out_gradients + kRows * d_out.kSharedRowBytes;
  const auto query_of = [&](int row) { return first + first_of_warp + Scores::RowOf(row); };
  const auto is_query = [&](int row) { return Op::kQueries % kRows == 0 || query_of(row) < Op::kQueries; };
  const auto index_of = [&](int row, int key) {
    return ScoreIndex{block.batch, block.head, InRange<Op::kQueries, kRows>(query_of(row)),
                      InRange<Op::kKeys, kTile>(key)};
  };

  q.template StartCopyOfHead<kRows, kThreads, Op::kQueries>(queries, threadIdx.x, block.batch, first, block.head);
  d_out.template StartCopyOfHead<kRows, kThreads, Op::kQueries>(out_gradients, threadIdx.x, block.batch, first,
                                                                block.head);
  RowFacts facts[Scores::kOwnRows];
  Unrolled<Scores::kOwnRows>([&](int row) {
    const int query = index_of(row, 0).query;
    float mean = 0;
    Unrolled<CountTiles(Op::kValueFeatures, kStrip)>([&](int turn) {
      const int feature = turn * kStrip + 4 * LaneInQuad();
      const Four a = out.Read(out.Row(block.batch, query, block.head), feature);
      const Four b = d_out.Read(d_out.Row(block.batch, query, block.head), feature);
      Unrolled<4>([&](int i) { mean += a.elements[i] * b.elements[i]; });
    });
    const s64 at = block.RowNumber(query);
    facts[row] = {log_sum_exps[at], remainders[at] * kLog2E, SumOfQuad(mean)};
  });
  Unrolled<Scores::kOwnRows>([&](int row) {
    if (is_query(row) && LaneInQuad() == 0) all_facts[block.RowNumber(query_of(row))] = facts[row];
  });
  bool takes_hidden = false;
  if constexpr (kCanHide<Op>) {
    Unrolled<kStrips>([&](int strip) {
      const bool sees = __any_sync(kAllLanes, SeesHiddenKeys<Op>(facts[2 * strip].log_sum_exp) ||
                                                  SeesHiddenKeys<Op>(facts[2 * strip + 1].log_sum_exp));
      const s64 matrix = s64{block.batch} * Op::kHeads + block.head;
      if (Lane() == 0 && is_query(2 * strip))
        sees_hidden[matrix * CountTiles(Op::kQueries, kStrip) + query_of(2 * strip) / kStrip] = sees;
      takes_hidden |= sees;
    });
    takes_hidden = Op::kHiddenScoresHaveGradients && __syncthreads_or(takes_hidden) != 0;
  }

  RowSums<typename Arrays::Keys, kStrips> sums;
  FurtherSums<Op, Scores::kOwnRows> further;
  StreamTiles<CountTiles(Op::kKeys, kTile), kTiling.stages>(
      [&](int tile) {
        const TileClass found =
            ClassOfTile<Op, kTiling, kRows, kTile>(classes, block.batch, block.head, block.tile, tile);
        return found == TileClass::kHidden && takes_hidden ? TileClass::kPartial
                                                           : WithRaggedEnd<Op::kKeys, kTile>(found, tile);
      },
      [&](int tile, int stage) {
        Keys::template StartCopy<kThreads>(stages + stage * Keys::kBytes, threadIdx.x, k, v, block.batch, tile,
                                           block.head / block.kGroup);
      },
      [&](int stage, bool is_first) {
        if (is_first) {
          q.template FinishCopy<kRows, kThreads>(queries, threadIdx.x);
          d_out.template FinishCopy<kRows, kThreads>(out_gradients, threadIdx.x);
        }
        Keys::template FinishCopy<kThreads>(stages + stage * Keys::kBytes, threadIdx.x);
      },
      [&](Step step, int stage) {
        const u8* keys = stages + stage * Keys::kBytes;
        Scores products =
            MultiplyRows<typename Arrays::Keys, kStrips, kTile>(queries + first_of_warp * q.kSharedRowBytes, keys);
        Scores gradients = MultiplyRows<typename Arrays::Values, kStrips, kTile>(
            out_gradients + first_of_warp * d_out.kSharedRowBytes, keys + Keys::kValuesOffset);
        const auto key_of = [&](int column) { return step.tile * kTile + Scores::ColumnOf(column); };
        Differentiate(
            op, step.is_partial, products, gradients,
            [&](int row, int column) { return index_of(row, key_of(column)); },
            [&](int row, int column) {
              // A row past the end is never written, so only further sums need to leave it out.
              return (Op::kFurtherSums == 0 || is_query(row)) && (Op::kKeys % kTile == 0 || key_of(column) < Op::kKeys);
            },
            [&](int row, int) { return facts[row]; },
            [&](int row, ScoreIndex at, bool is_valid, const float* terms) {
              further.Add(op, row, at, is_valid, terms);
            });
        sums.Add(gradients, keys);
      });

  Unrolled<Scores::kOwnRows>([&](int row) {
    sums.template Write<typename Arrays::QueryGradient>(row, is_query(row),
                                                        d_q.Row(block.batch, query_of(row), block.head));
    further.FinishRow(op, row, index_of(row, 0), is_query(row));
  });
}

// The rows of its scores are keys, and it walks over the queries of each head of their group. With many features, the
// registers hold only one of the two gradients. Each split writes its own, as further batches of the results.
template <typename Op, typename Arrays, Tiling kTiling, bool kOfKeys, bool kOfValues>
__device__ void KeyGradients(typename Arrays::Queries q, typename Arrays::Keys k, typename Arrays::Values v,
                             typename Arrays::OutGradient d_out, const RowFacts* all_facts, const u8* sees_hidden,
                             const u8* classes, typename Arrays::KeyGradient d_k, typename Arrays::ValueGradient d_v,
                             auto... extras) {
  constexpr int kRows = kTiling.Rows();
  constexpr int kTile = kTiling.tile;
  constexpr int kStrips = kTiling.strips;
  constexpr int kSplits = kTiling.splits;
  constexpr int kThreads = kTiling.warps * kWarpSize;
  constexpr int kGroup = Op::kHeads / Op::kKeyHeads;
  constexpr int kQueryTiles = CountTiles(Op::kQueries, kTile);
  constexpr int kGradientsOffset = kTile * Arrays::Queries::kSharedRowBytes;
  constexpr int kFactsOffset = kGradientsOffset + kTile * Arrays::OutGradient::kSharedRowBytes;
  constexpr int kStageBytes = kFactsOffset + kTile * sizeof(RowFacts);
  using Scores = Fragment<kStrips, kTile>;
  using Keys = KeyTile<Op, Arrays, kRows>;
  const Op op{extras...};
  const Work work = WorkOfBlock<s64{Op::kBatches} * Op::kKeyHeads, CountTiles(Op::kKeys, kRows),
                                s64{kStageBytes} * kQueryTiles * kGroup>(blockIdx.x / kSplits);
  const int split = blockIdx.x % kSplits;
  const int batch = work.matrix / Op::kKeyHeads;
  const int key_head = work.matrix % Op::kKeyHeads;
  const int first_of_warp = threadIdx.x / kWarpSize * kStrips * kStrip;
  u8* const keys = DynamicShared();
  u8* const stages = keys + Keys::kBytes;
  const auto key_of = [&](int row) { return work.tile * kRows + first_of_warp + Scores::RowOf(row); };
  const auto head_of = [&](int turn) { return key_head * kGroup + (turn * kSplits + split) / kQueryTiles; };
  const auto tile_of = [&](int turn) { return (turn * kSplits + split) % kQueryTiles; };

  Keys::template StartCopy<kThreads>(keys, threadIdx.x, k, v, batch, work.tile, key_head);
  RowSums<typename Arrays::Queries, kStrips> key_sums;
  RowSums<typename Arrays::OutGradient, kStrips> value_sums;
  StreamTiles<CountTiles(kGroup * kQueryTiles, kSplits), kTiling.stages>(
      [&](int turn) {
        if (turn * kSplits + split >= kGroup * kQueryTiles) return TileClass::kHidden;
        const TileClass found =
            ClassOfTile<Op, kTiling, kTile, kRows>(classes, batch, head_of(turn), tile_of(turn), work.tile);
        if (!kCanHide<Op> || found != TileClass::kHidden)
          return WithRaggedEnd<Op::kQueries, kTile>(found, tile_of(turn));
        constexpr int kAllStrips = CountTiles(Op::kQueries, kStrip);
        const u8* of_head = sees_hidden + (s64{batch} * Op::kHeads + head_of(turn)) * kAllStrips;
        bool sees = false;
        Unrolled<kTile / kStrip>(
            [&](int i) { sees |= of_head[min(tile_of(turn) * (kTile / kStrip) + i, kAllStrips - 1)] != 0; });
        return sees ? TileClass::kPartial : TileClass::kHidden;
      },
      [&](int turn, int stage) {
        u8* const to = stages + stage * kStageBytes;
        const int first = tile_of(turn) * kTile;
        const int head = head_of(turn);
        q.template StartCopyOfHead<kTile, kThreads, Op::kQueries>(to, threadIdx.x, batch, first, head);
        d_out.template StartCopyOfHead<kTile, kThreads, Op::kQueries>(to + kGradientsOffset, threadIdx.x, batch, first,
                                                                      head);
        const RowFacts* facts = all_facts + (s64{batch} * Op::kHeads + head) * Op::kQueries + first;
        for (int i = threadIdx.x; i < kTile; i += kThreads)
          CopyAsync<sizeof(RowFacts)>(to + kFactsOffset + i * sizeof(RowFacts), facts + i, first + i < Op::kQueries);
      },
      [&](int stage, bool is_first) {
        if (is_first) Keys::template FinishCopy<kThreads>(keys, threadIdx.x);
        q.template FinishCopy<kTile, kThreads>(stages + stage * kStageBytes, threadIdx.x);
        d_out.template FinishCopy<kTile, kThreads>(stages + stage * kStageBytes + kGradientsOffset, threadIdx.x);
      },
      [&](Step step, int stage) {
        const u8* queries = stages + stage * kStageBytes;
        Scores products =
            MultiplyRows<typename Arrays::Keys, kStrips, kTile>(keys + first_of_warp * k.kSharedRowBytes, queries);
        Scores gradients;
        if constexpr (kOfKeys) {
          gradients = MultiplyRows<typename Arrays::Values, kStrips, kTile>(
              keys + Keys::kValuesOffset + first_of_warp * v.kSharedRowBytes, queries + kGradientsOffset);
        }
        const auto query_of = [&](int column) { return tile_of(step.tile) * kTile + Scores::ColumnOf(column); };
        Differentiate(
            op, step.is_partial, products, gradients,
            [&](int row, int column) {
              return ScoreIndex{batch, head_of(step.tile), InRange<Op::kQueries, kTile>(query_of(column)),
                                InRange<Op::kKeys, kRows>(key_of(row))};
            },
            [&](int, int column) { return Op::kQueries % kTile == 0 || query_of(column) < Op::kQueries; },
            [&](int, int column) {
              return reinterpret_cast<const RowFacts*>(queries + kFactsOffset)[Scores::ColumnOf(column)];
            },
            [](auto...) {});
        if constexpr (kOfValues) value_sums.Add(products, queries + kGradientsOffset);
        if constexpr (kOfKeys) key_sums.Add(gradients, queries);
      });

  Unrolled<Scores::kOwnRows>([&](int row) {
    const int key = key_of(row);
    const int to = split * Op::kBatches + batch;
    if constexpr (kOfKeys)
      key_sums.template Write<typename Arrays::KeyGradient>(row, key < Op::kKeys, d_k.Row(to, key, key_head));
    if constexpr (kOfValues)
      value_sums.template Write<typename Arrays::ValueGradient>(row, key < Op::kKeys, d_v.Row(to, key, key_head));
  });
}

}  // namespace hlofarm::kernels::attention
