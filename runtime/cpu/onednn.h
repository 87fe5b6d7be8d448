// The oneDNN calls that the runtime makes. onednn.cc is the only file that depends on the library's version.
#pragma once

#include <memory>

#include "runtime/engine.h"
#include "runtime/gemm.h"

namespace hlofarm {

// Owns the primitives and the working memory behind its actions, which must run one at a time. Equal steps share
// their primitives.
class OneDnn {
 public:
  static absl::StatusOr<std::unique_ptr<OneDnn>> Open();
  virtual ~OneDnn() = default;

  // Row-major f32 out = lhs rhs, or out += lhs rhs with `accumulate`, with the layouts of `gemm`. Safe on any thread;
  // on the pool's, it uses no other.
  virtual absl::Status Sgemm(const Gemm& gemm, int64_t m, int64_t n, const float* lhs, const float* rhs, float* out,
                             bool accumulate) const = 0;
  // The matmul primitive, for a product without a batch. Only the tail's addresses are taken from `at`.
  virtual absl::StatusOr<Action> BindMatmul(const Gemm& gemm, const std::vector<TailOp>& tail,
                                            const CallAddresses& at) = 0;
  virtual absl::StatusOr<Action> BindConvolution(const ConvolutionStep& step, const CallAddresses& at) = 0;
};

}  // namespace hlofarm
