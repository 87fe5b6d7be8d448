#pragma once

#include "backends/backend.h"

namespace hlofarm::backends {

// Runs large dots with two short sides on a GPU, such as a tall matrix times a small one, or a batch of small ones.
// Memory bounds their time, and a library's tiles would be mostly padding.
const Backend& ThinDotBackend();

}  // namespace hlofarm::backends
