// Triton's compiler is a Python package, so it runs in a process of its own (compiler_process.py).
#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

#include "artifact/artifact.h"
#include "backends/triton/kernels.h"
#include "base/status.h"

namespace hlofarm::backends::triton {

// All workers must use this version, so that they produce the same cubins. scripts/install-triton names it too.
inline constexpr std::string_view kTritonVersion = "3.6.0";

// Returns the path of a Python that has this version of Triton, or says how to install one. It starts no process.
absl::StatusOr<std::string> FindTriton();

// Compiles a kernel, which needs no GPU. Each calling thread has its own process, which starts on first use and is
// replaced if it dies. An error includes what the process printed while it worked on this kernel.
absl::StatusOr<artifact::GpuKernel> CompileWithTriton(const TritonSource& source, int sm);

// Returns the id of the process that serves this thread, or 0 if there is none.
pid_t TritonProcessId();

}  // namespace hlofarm::backends::triton
