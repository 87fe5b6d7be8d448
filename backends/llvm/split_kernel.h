// Builds a kernel's body as several kernels, by one of the plans of compiler/fusion/plans.h.
#pragma once

#include <functional>
#include <span>

#include "backends/backend.h"

namespace hlofarm::backends {

// `build_kernel` builds each piece as one launch. The `stored` values lie in the scratch. An update stays in place, and
// a result of the last kernel may still take over an operand's buffer.
absl::StatusOr<BuiltComputation> BuildSplitKernel(
    const CompileUnit& unit, std::span<const Value> stored,
    const std::function<absl::StatusOr<BuiltComputation>(const Computation& piece)>& build_kernel);

}  // namespace hlofarm::backends
