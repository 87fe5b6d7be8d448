// The external calls that oneDNN serves on a CPU.
#pragma once

#include "runtime/calls/attributes.h"
#include "runtime/calls/gemm.h"

namespace hlofarm::runtime {

// An f32 matmul without an epilogue, which is cut into tiles for oneDNN's sgemm.
struct OneDnnSgemm {
  static constexpr char kHandler[] = "onednn.sgemm";
  MatmulAttributes matmul;
  HF_FIELDS(OneDnnSgemm, matmul);

  std::optional<CallInfo> Inspect(CallBounds& bounds) const { return matmul.InspectPlainF32(bounds); }
  absl::StatusOr<Action> Bind(const artifact::ExternalCall& call, const CallSite& site) const;
};

// An f32 or bf16 matmul without a batch, for oneDNN's matmul primitive.
struct OneDnnMatmul {
  static constexpr char kHandler[] = "onednn.matmul";
  MatmulAttributes matmul;
  HF_FIELDS(OneDnnMatmul, matmul);

  std::optional<CallInfo> Inspect(CallBounds& bounds) const { return matmul.Inspect(bounds); }
  absl::StatusOr<Action> Bind(const artifact::ExternalCall& call, const CallSite& site) const;
};

// A dense f32 convolution with one to three spatial dimensions. Its padding is not negative.
struct OneDnnConvolution {
  static constexpr char kHandler[] = "onednn.convolution";
  artifact::Place input;   // [batch, spatial..., features]
  artifact::Place filter;  // [spatial..., input features / groups, output features]
  artifact::Place output;  // [batch, spatial..., features]
  Dims input_dims;
  Dims filter_dims;
  Dims output_dims;
  Dims strides;
  Dims dilations;  // These dilate the window, and 1 leaves it as it is.
  Dims pad_low;
  Dims pad_high;
  int64_t groups = 1;
  std::vector<EpilogueOp> epilogue;
  HF_FIELDS(OneDnnConvolution, input, filter, output, input_dims, filter_dims, output_dims, strides, dilations, pad_low,
            pad_high, groups, epilogue);

  std::optional<CallInfo> Inspect(CallBounds& bounds) const;
  absl::StatusOr<Action> Bind(const artifact::ExternalCall& call, const CallSite& site) const;
};

// Spreads an f32 matmul over the thread pool, as calls of CallSgemm.
absl::StatusOr<Action> BindSgemm(const Gemm& gemm);

// onednn.cc defines these two. The first opens oneDNN on first need, and must succeed before the second is called.
absl::Status OpenOneDnn();
// Computes the row-major f32 out = lhs rhs, or out += lhs rhs with `accumulate`, with the layouts of `gemm`. It is
// thread-safe. On one of the pool's threads, it uses no other thread.
absl::Status CallSgemm(const Gemm& gemm, int64_t m, int64_t n, const float* lhs, const float* rhs, float* out,
                       bool accumulate);

}  // namespace hlofarm::runtime
