#include "runtime/calls/fft/sweep.h"

#pragma clang attribute push([[gnu::target("avx512f,fma")]], apply_to = function)
#include "runtime/calls/fft/lanes.h"
#pragma clang attribute pop

namespace hlofarm::runtime::fft {

KernelSet Avx512Kernels() { return kKernels<64>; }

}  // namespace hlofarm::runtime::fft
