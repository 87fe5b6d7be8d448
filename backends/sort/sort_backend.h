#pragma once

#include "backends/backend.h"

namespace hlofarm::backends {

// Runs plain sorts and top-k (see compiler/ir/comparators.h): with a built-in call on a CPU, and with its own kernels
// on a GPU.
const Backend& SortBackend();

}  // namespace hlofarm::backends
