// Plans the kernel for few rows, and writes the struct that specializes gemv.cuh.
#pragma once

#include "backends/cuda_source.h"

namespace hlofarm::backends {

inline constexpr int kMinSmForClusters = 90;

// Describes the launch for a call of OutlineProducts, whose buffers are the operands and the result. Where the target
// has clusters, the terms are split as far as `max_blocks` allows.
CudaLaunch PlanGemv(const Computation& body, int sm, int64_t max_blocks);

}  // namespace hlofarm::backends
