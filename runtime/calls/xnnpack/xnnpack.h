// The XNNPACK calls that the runtime makes. xnnpack.cc is the only file that depends on the library's version.
// The library's own thread pool is never started: each of our threads runs an operator on its part of the arrays.
// XNNPACK flushes denormals, so a plain loop takes an element-wise op or a sum whose numbers may underflow.
#pragma once

#include "runtime/calls/gemm.h"
#include "runtime/device/engine.h"

namespace hlofarm {

// Only right for operands that cannot underflow, which the caller must check before each run.
absl::StatusOr<Action> BindXnnpackMatmul(const Gemm& gemm);
absl::StatusOr<Action> BindXnnpackMap(const MapStep& step, const CallAddresses& at);
absl::StatusOr<Action> BindXnnpackSum(const SumStep& step, const CallAddresses& at);

}  // namespace hlofarm
