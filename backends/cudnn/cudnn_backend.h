#pragma once

#include "backends/backend.h"

namespace hlofarm::backends {

// These run convolutions and dots on a GPU with cuDNN, alone or with an epilogue. Both are named "cudnn". They are
// separate because cuDNN is the first choice for a convolution, but not for a dot.
const Backend& CudnnConvolutionBackend();
const Backend& CudnnDotBackend();

// Tells which of the two considers a computation.
bool HasConvolution(const Computation& computation);

}  // namespace hlofarm::backends
