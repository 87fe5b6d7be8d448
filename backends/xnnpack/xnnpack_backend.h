#pragma once

#include "backends/backend.h"

namespace hlofarm::backends {

// Runs dots, sums and element-wise ops on a CPU with XNNPACK. Narrow floats are widened around a dot.
const Backend& XnnpackBackend();

}  // namespace hlofarm::backends
