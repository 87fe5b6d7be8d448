#pragma once

#include "backends/backend.h"

namespace hlofarm::backends {

// The back end "attention" of a CPU, which generates kernels for an attention and for its gradient.
const Backend& CpuAttentionBackend();

}  // namespace hlofarm::backends
