// The external call of cuDNN's fused attention.
#pragma once

#include "runtime/calls/cudnn/cudnn_calls.h"

namespace hlofarm::runtime {

// The further arrays of a gradient. Each of the first four has the type and the dimensions of its counterpart.
struct CudnnAttentionGradient {
  StridedArray d_out;
  StridedArray d_q;
  StridedArray d_k;
  StridedArray d_v;
  // cuDNN keeps an f32 for each row, and one for each element of d_q, in these two.
  artifact::Place row_sums;
  artifact::Place d_q_sums;
  // If set, these hold the numbers of queries and of keys, as an s32 for each batch.
  std::optional<artifact::Place> query_counts;
  std::optional<artifact::Place> key_counts;
  HF_FIELDS(CudnnAttentionGradient, d_out, d_q, d_k, d_v, row_sums, d_q_sums, query_counts, key_counts);
};

// Computes softmax(scale q k) v and each row's log-sum-exp or, given both, their gradients. The arrays are
// [batch, heads, rows, features], of f16 or bf16. The call's Algorithm and rank are as for a CudnnGraph.
struct CudnnAttention {
  static constexpr char kHandler[] = "cudnn.attention";
  StridedArray q;
  StridedArray k;
  StridedArray v;
  StridedArray out;
  artifact::Place log_sum_exp;
  double scale = 1;
  // A query sees the keys whose number, less its own, is between these two. Every query must see some key.
  int64_t min_offset = 0;
  int64_t max_offset = 0;
  std::optional<CudnnAttentionGradient> gradient;
  Workspace workspace;
  HF_FIELDS(CudnnAttention, q, k, v, out, log_sum_exp, scale, min_offset, max_offset, gradient, workspace);

  int64_t queries() const { return q.dims[2]; }
  int64_t keys() const { return k.dims[2]; }
  Dims RowDims() const { return {q.dims[0], q.dims[1], queries(), 1}; }

  std::optional<CallInfo> Inspect(CallBounds& bounds) const;
  absl::StatusOr<Action> Bind(const artifact::ExternalCall& call, const CallSite& site) const;
};

// Opens a cuDNN whose attention is recent enough, or says how to get one.
absl::Status CheckHostHasCudnnAttention();

}  // namespace hlofarm::runtime
