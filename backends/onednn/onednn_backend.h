#pragma once

#include "backends/backend.h"

namespace hlofarm::backends {

// Runs dots and convolutions on a CPU with oneDNN. Narrow floats are widened first, unless a fusion takes them.
const Backend& OneDnnBackend();

}  // namespace hlofarm::backends
