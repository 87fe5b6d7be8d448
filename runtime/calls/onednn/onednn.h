// Wraps oneDNN, which is opened on first need. Only onednn.cc depends on the library's version.
#pragma once

#include <memory>

#include "runtime/calls/gemm.h"
#include "runtime/calls/onednn/onednn_calls.h"

namespace hlofarm::runtime {

// Owns the primitives and the working memory behind its actions, which must run one at a time. Equal calls share their
// primitives.
class OneDnnLibrary {
 public:
  static absl::StatusOr<std::unique_ptr<OneDnnLibrary>> Open(Stream& stream);
  virtual ~OneDnnLibrary() = default;

  // Computes the row-major f32 out = lhs rhs, or out += lhs rhs with `accumulate`, with the layouts of `gemm`. It is
  // thread-safe. On one of the pool's threads, it uses no other thread.
  virtual absl::Status Sgemm(const Gemm& gemm, int64_t m, int64_t n, const float* lhs, const float* rhs, float* out,
                             bool accumulate) const = 0;
  // Binds the matmul primitive, which takes no batch. Only the epilogue's addresses are taken from `site`.
  virtual absl::StatusOr<Action> BindMatmul(const Gemm& gemm, const std::vector<EpilogueOp>& epilogue,
                                            const CallSite& site) = 0;
  virtual absl::StatusOr<Action> BindConvolution(const OneDnnConvolution& convolution, const CallSite& site) = 0;
};

}  // namespace hlofarm::runtime
