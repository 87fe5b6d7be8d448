#pragma once

#include <string>
#include <string_view>

#include "base/status.h"

namespace hlofarm::backends {

// All workers must use this version, so that they produce the same cubins. scripts/install-triton names it too.
inline constexpr std::string_view kTritonVersion = "3.6.0";

// Returns the path of a Python that has this version of Triton, or says how to install one. It starts no process.
absl::StatusOr<std::string> FindTriton();

}  // namespace hlofarm::backends
