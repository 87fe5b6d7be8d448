// The limits on a model. docs/users/inputs.md states the same numbers.
#pragma once

#include <cstdint>

namespace hlofarm::compiler {

// This holds for the model as written, and also once every call is inlined.
inline constexpr int64_t kMaxInstructions = 1'000'000;

// This counts the operands of all instructions together, with tuples flattened.
inline constexpr int64_t kMaxOperands = 16'000'000;

// This bounds the nesting of bodies and calls, and of tuple types. Passes recurse this deep.
inline constexpr int kMaxNesting = 200;

inline constexpr int kMaxRank = 32;

// This bounds one array, ignoring dimensions of size 0. The bytes of all arrays of a program then fit in an int64_t.
inline constexpr int64_t kMaxElements = int64_t{1} << 38;

// This bounds an array that a pass makes and that need not be stored, such as the view of all windows of another.
inline constexpr int64_t kMaxViewElements = int64_t{1} << 58;

}  // namespace hlofarm::compiler
