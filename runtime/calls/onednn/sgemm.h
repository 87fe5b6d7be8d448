#pragma once

#include "runtime/calls/gemm.h"

namespace hlofarm::runtime {

// Spreads an f32 matmul over the thread pool, as calls of CallSgemm.
absl::StatusOr<Action> BindSgemm(Gemm gemm);

// onednn.cc defines these two. The first opens oneDNN on first need, and must succeed before the second is called.
absl::Status OpenOneDnn();
// Computes the row-major f32 out = lhs rhs, or out += lhs rhs with `accumulate`, with the layouts of `gemm`. It is
// thread-safe. On one of the pool's threads, it uses no other thread.
absl::Status CallSgemm(const Gemm& gemm, int64_t m, int64_t n, const float* lhs, const float* rhs, float* out,
                       bool accumulate);

}  // namespace hlofarm::runtime
