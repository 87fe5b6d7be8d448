// Checks what Triton can compile. Each check returns a refusal, or nothing if it passes. docs/triton.md has the tables.
#pragma once

#include <optional>

#include "backends/backend.h"

namespace hlofarm::triton {

// The elements of one result of a reduction stay in one program's registers.
inline constexpr int64_t kMaxReductionLength = 1 << 14;

// Checks the compute capability. The other checks assume that it passed.
std::optional<Refusal> CheckCapability(int sm);
// Checks one instruction alone. It may pass and still be in a place where no kernel can tile it.
std::optional<Refusal> CheckInstruction(const Computation& computation, Value value, int sm);
// Checks every instruction, and returns the first refusal.
std::optional<Refusal> CheckComputation(const Computation& computation, int sm);
// Also checks that one kernel can tile the whole computation.
std::optional<Refusal> CheckFusion(const Computation& computation, int sm);

}  // namespace hlofarm::triton
