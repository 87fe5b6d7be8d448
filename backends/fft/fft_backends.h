// The back ends for Fourier transforms.
#pragma once

#include "backends/backend.h"

namespace hlofarm::backends {

// Calls the runtime's own kernels on a CPU.
const Backend& CpuFftBackend();

// Calls cuFFT on a GPU.
const Backend& CufftBackend();

}  // namespace hlofarm::backends
