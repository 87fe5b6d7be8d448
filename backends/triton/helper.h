// Triton's compiler is a Python package, so it runs in a process of its own (helper.py).
#pragma once

#include <sys/types.h>

#include "artifact/artifact.h"
#include "backends/triton/source.h"
#include "base/status.h"

namespace hlofarm {

// Needs no GPU. Each calling thread has one helper, started on first need, and again if it has died.
absl::StatusOr<GpuKernel> CompileWithTriton(const TritonSource& source, int sm);

// The process that serves this thread, or 0.
pid_t TritonHelperProcess();

}  // namespace hlofarm
