#pragma once

#include <string_view>

namespace hlofarm::runtime {

// Returns the address of a function that CPU kernels may call, from this host's libm, libc or libgcc_s. Returns null if
// none of them has it.
void* FindKernelImport(std::string_view name);

}  // namespace hlofarm::runtime
