// The back ends that rest on a library or a compiler of others. Each is defined in the folder of its name.
#pragma once

#include <algorithm>

#include "backends/backend.h"

namespace hlofarm::backends {

// Runs dots and convolutions on a CPU with oneDNN. Narrow floats are widened first, unless a fusion takes them.
const Backend& OneDnnBackend();

// Runs dots, sums and element-wise ops on a CPU with XNNPACK. Narrow floats are widened around a dot.
const Backend& XnnpackBackend();

// Runs dots on a GPU with cuBLASLt. A convolution runs as a matmul of its input's windows.
const Backend& CublasLtBackend();

// These run convolutions and dots on a GPU with cuDNN, alone or with an epilogue. Both are named "cudnn". They are
// separate because cuDNN is the first choice for a convolution, but not for a dot.
const Backend& CudnnConvolutionBackend();
const Backend& CudnnDotBackend();

// Runs attention and its gradient with cuDNN's fused kernels. It is named "cudnn" too.
const Backend& CudnnAttentionBackend();

// Tells which of the first two considers a computation.
inline bool HasConvolution(const Computation& computation) {
  return std::ranges::count(computation.instructions, Opcode::kConvolution, &Instruction::opcode) > 0;
}

// Compiles GPU kernels with Triton: dots with the ops around them, attention, and reductions over rows.
const Backend& TritonBackend();

}  // namespace hlofarm::backends
