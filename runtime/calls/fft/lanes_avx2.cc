#include "runtime/calls/fft/sweep.h"

#pragma clang attribute push([[gnu::target("avx2,fma")]], apply_to = function)
#include "runtime/calls/fft/lanes.h"
#pragma clang attribute pop

namespace hlofarm::runtime::fft {

KernelSet Avx2Kernels() { return kKernels<32>; }

}  // namespace hlofarm::runtime::fft
