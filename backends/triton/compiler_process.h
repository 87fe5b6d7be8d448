// Triton's compiler is a Python package, so it runs in a process of its own (compiler_process.py).
#pragma once

#include <sys/types.h>

#include "artifact/artifact.h"
#include "backends/triton/source.h"
#include "base/status.h"

namespace hlofarm::backends {

// Compiles a kernel, which needs no GPU. Each calling thread has its own process, which starts on first use and is
// replaced if it dies. An error includes what the process printed while it worked on this kernel.
absl::StatusOr<artifact::GpuKernel> CompileWithTriton(const TritonSource& source, int sm);

// Returns the id of the process that serves this thread, or 0 if there is none.
pid_t TritonProcessId();

}  // namespace hlofarm::backends
