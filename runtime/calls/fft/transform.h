// Puts Fourier transforms on a CPU together from sweeps.
#pragma once

#include <functional>

#include "runtime/calls/fft/fft_calls.h"
#include "runtime/calls/fft/sweep.h"

namespace hlofarm::runtime::fft {

// Computes one problem on the thread pool, with the same result on any number of threads. It owns its tables, and is
// thread-safe. The workspace is that of CpuFft.
using Transform = std::function<void(const std::byte* in, std::byte* out, std::byte* workspace)>;

// Returns the kernels that this CPU can run, with the widest vectors first.
std::vector<KernelSet> HostKernels();

Transform MakeTransform(const FftProblem& problem, const KernelSet& kernels);

// Transforms one line.
Table<double> SpectrumOf(const Table<double>& signal);

}  // namespace hlofarm::runtime::fft
