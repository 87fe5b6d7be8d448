#pragma once

#include "backends/backend.h"

namespace hlofarm::backends {

// Runs dots on a GPU with cuBLASLt. A convolution runs as a matmul of its input's windows.
const Backend& CublasLtBackend();

// Lowers the body of a library call, which is a dot with any epilogue, to one call of cuBLASLt. The call runs the
// library's suggestion of the given rank.
artifact::CompiledComputation CallCublasLt(const Computation& body, const options::Target& target,
                                           int64_t workspace_bytes, int rank = 0);

}  // namespace hlofarm::backends
