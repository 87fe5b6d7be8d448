#pragma once

#include "backends/backend.h"

namespace hlofarm::backends {

// This is named "onednn" too. It considers the dots that OneDnnBackend leaves out, because generated code is the first
// choice for them.
const Backend& OneDnnSecondChoiceBackend();

}  // namespace hlofarm::backends
