// Attention with many queries. A block keeps some queries of one head, and walks over the keys that they see.
#pragma once

#include "backends/attention/softmax.cuh"

namespace hlofarm::kernels::attention {

// Without a table of classes, `classes` may be anything.
template <typename Op, typename Arrays, Tiling kTiling>
__device__ void Forward(typename Arrays::Queries q, typename Arrays::Keys k, typename Arrays::Values v,
                        typename Arrays::Out out, float* log_sum_exps, float* remainders, const u8* classes,
                        auto... extras) {
  constexpr int kRows = kTiling.Rows();
  constexpr int kTile = kTiling.tile;
  constexpr int kThreads = kTiling.warps * kWarpSize;
  using Softmax = RunningSoftmax<Op, Arrays, kTiling.strips, kTile>;
  using Keys = Softmax::Keys;
  const Op op{extras...};
  const QueryBlock<Op, Arrays, kRows> block;
  const int first_of_warp = threadIdx.x / kWarpSize * kTiling.strips * kStrip;
  u8* const queries = DynamicShared();
  u8* const stages = queries + kRows * q.kSharedRowBytes;
  const auto query_of = [&](int row) { return block.tile * kRows + first_of_warp + Softmax::Scores::RowOf(row); };

  q.template StartCopyOfHead<kRows, kThreads, Op::kQueries>(queries, threadIdx.x, block.batch, block.tile * kRows,
                                                            block.head);
  Softmax softmax;
  // A second walk takes the tiles that the first one skipped, if they turn out to have some weight.
  for (bool is_second = false;; is_second = true) {
    StreamTiles<CountTiles(Op::kKeys, kTile), kTiling.stages>(
        [&](int tile) {
          const TileClass found =
              ClassOfTile<Op, kTiling, kRows, kTile>(classes, block.batch, block.head, block.tile, tile);
          if (is_second) return found == TileClass::kHidden ? TileClass::kPartial : TileClass::kHidden;
          return WithRaggedEnd<Op::kKeys, kTile>(found, tile);
        },
        [&](int tile, int stage) {
          Keys::template StartCopy<kThreads>(stages + stage * Keys::kBytes, threadIdx.x, k, v, block.batch, tile,
                                             block.head / block.kGroup);
        },
        [&](int stage, bool is_first) {
          if (is_first) q.template FinishCopy<kRows, kThreads>(queries, threadIdx.x);
          Keys::template FinishCopy<kThreads>(stages + stage * Keys::kBytes, threadIdx.x);
        },
        [&](Step step, int stage) {
          softmax.Add(op, queries + first_of_warp * q.kSharedRowBytes, stages + stage * Keys::kBytes, step,
                      Op::HiddenScore(), [&](int row) {
                        return ScoreIndex{block.batch, block.head, InRange<Op::kQueries, kRows>(query_of(row)), 0};
                      });
        });
    if (!kCanHide<Op> || !Op::kHiddenScoreIsFinite || is_second) break;
    bool sees_hidden = false;
    Unrolled<Softmax::kOwnRows>(
        [&](int row) { sees_hidden |= query_of(row) < Op::kQueries && SeesHiddenKeys<Op>(softmax.references[row]); });
    if (__syncthreads_or(sees_hidden) == 0) break;
  }

  Unrolled<Softmax::kOwnRows>([&](int row) {
    const int query = query_of(row);
    const float total = SumOfQuad(softmax.totals[row]);
    softmax.sums.Scale(row, 1 / total);
    softmax.sums.template Write<typename Arrays::Out>(row, query < Op::kQueries,
                                                      out.Row(block.batch, query, block.head));
    if (const s64 at = block.RowNumber(query); query < Op::kQueries && LaneInQuad() == 0)
      WriteLogSumExp(softmax.references[row], total, log_sum_exps[at], remainders[at]);
  });
}

}  // namespace hlofarm::kernels::attention
