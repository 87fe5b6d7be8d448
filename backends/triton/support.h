// Decides which ops Triton compiles. Each check returns a refusal, or nothing if it passes. docs/users/triton.md has
// the tables.
#pragma once

#include <optional>

#include "backends/backend.h"
#include "base/status.h"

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

// Moves each dot into a library call whose body is a Triton fusion, and leaves the other ops outside.
// A fusion is dots of one shape whose results meet, or one dot. It takes in the producers that
// Triton supports, up to any reduction, and as much of what follows as works element by element:
//   before:  d = dot(convert(x), w)   b = add(d, bias)   s = reduce(b)   y = divide(b, broadcast(s))
//   after:   b = call(x, w, bias)                        s = reduce(b)   y = divide(b, broadcast(s))
// Every dot must pass CheckInstruction.
absl::StatusOr<Computation> ExtractFusions(Computation computation, int sm);

}  // namespace hlofarm::backends::triton
