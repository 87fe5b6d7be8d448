#pragma once

#include "backends/backend.h"

namespace hlofarm::backends {

// Runs attention and its gradient on a GPU with kernels of our own, which store no score.
const Backend& AttentionBackend();

}  // namespace hlofarm::backends
