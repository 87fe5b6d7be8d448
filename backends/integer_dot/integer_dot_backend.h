#pragma once

#include "backends/backend.h"

namespace hlofarm::backends {

// Runs dots of integers on a GPU, with tiles in shared memory. A convolution runs as a matmul of its input's windows.
const Backend& IntegerDotBackend();

}  // namespace hlofarm::backends
