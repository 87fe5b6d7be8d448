#pragma once

#include "runtime/calls/onednn/onednn.h"

namespace hlofarm {

// Spreads an f32 product over the pool, as calls of oneDNN's sgemm.
Action BindSgemm(Gemm gemm, const OneDnn& onednn);

}  // namespace hlofarm
