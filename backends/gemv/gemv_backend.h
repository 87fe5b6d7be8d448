// Dots of a few rows with a large matrix on a GPU, as in decoding. Quantized weights are widened inside the kernel.
#pragma once

#include "backends/backend.h"

namespace hlofarm::backends {

const Backend& GemvBackend();

}  // namespace hlofarm::backends
