// An opaque call has nothing to choose or tune, so no back end ever sees one.
#pragma once

#include "backends/built_computation.h"
#include "compiler/fusion/fusion.h"

namespace hlofarm::backends {

inline bool IsOpaqueCall(const Computation& computation) { return compiler::FindOpaqueCall(computation) != nullptr; }

// Builds a computation that is one opaque call, as one external call of the handler with the call's name.
BuiltComputation BuildOpaqueCall(const Computation& computation);

}  // namespace hlofarm::backends
