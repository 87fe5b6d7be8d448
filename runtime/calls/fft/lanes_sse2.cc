#include "runtime/calls/fft/sweep.h"

#pragma clang attribute push([[gnu::target("sse2")]], apply_to = function)
#include "runtime/calls/fft/lanes.h"
#pragma clang attribute pop

namespace hlofarm::runtime::fft {

KernelSet Sse2Kernels() { return kKernels<16>; }

}  // namespace hlofarm::runtime::fft
