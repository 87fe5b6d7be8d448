#pragma once

#include "runtime/calls/gemm.h"

namespace hlofarm::runtime {

// Spreads an f32 matmul over the thread pool, as calls of oneDNN's sgemm.
absl::StatusOr<Action> BindSgemm(Gemm gemm, CallContext& context);

}  // namespace hlofarm::runtime
