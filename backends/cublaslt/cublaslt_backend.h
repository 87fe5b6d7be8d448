#pragma once

#include "backends/backend.h"

namespace hlofarm {

// Runs dots on a GPU with cuBLASLt. A convolution runs as a matmul of its input's windows.
const Backend& CublasLtBackend();

// Lowers the body of a library call, which is a dot with any epilogue, to one call of cuBLASLt. The call runs the
// library's suggestion of the given rank.
CompiledComputation CallCublasLt(const Computation& body, const Target& target, int64_t workspace_bytes, int rank = 0);

}  // namespace hlofarm
