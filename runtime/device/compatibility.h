// Says what code this host can run. This needs neither CUDA nor a GPU.
#pragma once

#include <string_view>

#include "artifact/artifact.h"

namespace hlofarm::runtime {

// Returns whether this host's CPU and operating system support the feature that LLVM knows by this name.
bool HostHasCpuFeature(std::string_view name);

// Returns the address of a function that CPU kernels may call, from this host's libm, libc or libgcc_s. Returns null if
// none of them has it.
void* FindKernelImport(std::string_view name);

// Refuses, by name, an artifact whose target or any of whose kernels does not fit a GPU of this compute capability, on
// which a block may have `max_shared_bytes`.
absl::Status CheckFitsGpu(const artifact::Artifact& artifact, int capability, int64_t max_shared_bytes);

}  // namespace hlofarm::runtime
