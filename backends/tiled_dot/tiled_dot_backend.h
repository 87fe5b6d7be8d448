#pragma once

#include "backends/backend.h"

namespace hlofarm::backends {

// Runs large dots of bf16 and f16 on sm_90, with the ops that follow them. The first considers the computations where
// that should beat a library, and the second considers the rest.
const Backend& TiledDotBackend();
const Backend& TiledDotSecondChoiceBackend();
// Runs grouped dots with the same kernel.
const Backend& TiledGroupedDotBackend();

// Whether one of the first two accepts the computation, and it is large enough for them to be worth measuring.
bool TiledDotCompetes(const CompileUnit& unit);

}  // namespace hlofarm::backends
