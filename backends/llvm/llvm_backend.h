#pragma once

#include "backends/backend.h"

namespace hlofarm::backends {

// Generates code for every computation on every target, so that no library's refusal is fatal.
const Backend& LlvmBackend();

}  // namespace hlofarm::backends
