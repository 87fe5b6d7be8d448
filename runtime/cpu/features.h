// What this host offers to CPU kernels.
#pragma once

#include <string_view>

namespace hlofarm::runtime {

// Returns whether this host's CPU and operating system support the feature that LLVM knows by this name.
bool HostHasCpuFeature(std::string_view name);

// Returns the address of a function that CPU kernels may call, from this host's libm, libc or libgcc_s. Returns null if
// none of them has it.
void* FindKernelImport(std::string_view name);

}  // namespace hlofarm::runtime
