// Specializes tiled_dot.cuh for one matmul.
#pragma once

#include "backends/cuda_source.h"
#include "backends/tiled_dot/tilings.h"
#include "compiler/ir/attributes.h"

namespace hlofarm::backends::tiled_dot {

// The launch's buffers are the call's `operands` operands, and then its results.
CudaLaunch LaunchOfCall(const TiledCall& call, int operands, const Tiling& tiling);

// The launch's buffers are the two matrices, the ends of the groups, and the result.
CudaLaunch LaunchOfGroupedDot(const Matmul& matmul, compiler::GroupedDotKind kind, const Tiling& tiling);

}  // namespace hlofarm::backends::tiled_dot
