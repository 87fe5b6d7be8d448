#pragma once

#include <string_view>

namespace hlofarm::runtime {

// Returns whether this host's CPU and operating system support the feature that LLVM knows by this name.
bool HostHasCpuFeature(std::string_view name);

}  // namespace hlofarm::runtime
