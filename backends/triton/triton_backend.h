#pragma once

#include "backends/backend.h"

namespace hlofarm::backends {

// Compiles GPU kernels with Triton: dots with the ops around them, attention, and reductions over rows.
const Backend& TritonBackend();

}  // namespace hlofarm::backends
