// Checks what Triton can compile. Each check returns a refusal, or nothing if it passes. docs/users/triton.md has the
// tables.
#pragma once

#include <optional>

#include "backends/backend.h"

namespace hlofarm::backends::triton {

// The elements of one result of a reduction stay in one program's registers.
inline constexpr int64_t kMaxReductionLength = 1 << 14;

// Checks the compute capability. The other checks assume that it passed.
std::optional<options::Refusal> CheckCapability(int sm);
// Checks one instruction alone. It may pass and still be in a place where no kernel can tile it.
std::optional<options::Refusal> CheckInstruction(const Computation& computation, Value value, int sm);
// Checks every instruction, and returns the first refusal.
std::optional<options::Refusal> CheckComputation(const Computation& computation, int sm);
// Also checks that one kernel can tile the whole computation.
std::optional<options::Refusal> CheckFusion(const Computation& computation, int sm);

}  // namespace hlofarm::backends::triton
