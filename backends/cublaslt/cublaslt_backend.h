#pragma once

#include "backends/backend.h"

namespace hlofarm::backends {

// Runs dots on a GPU with cuBLASLt. A convolution runs as a matmul of its input's windows.
const Backend& CublasLtBackend();

}  // namespace hlofarm::backends
