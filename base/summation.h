// The limits that keep a sum of f32 near kSumTolerance of the sum of its terms' sizes. The error of a running sum grows
// with its length: by up to 2e-8 for each of equal terms, and by 6e-8 for each that a much larger one swallows.
#pragma once

#include <cstdint>

namespace hlofarm {

inline constexpr double kSumTolerance = 2e-5;
// The terms that may be added one after another. A longer sum is taken in blocks, each from zero.
inline constexpr int64_t kMaxRunningSum = 256;
// The terms whose blocks may be added in f32. In the worst case both levels together lose 320 roundings, or 1.9e-5.
inline constexpr int64_t kMaxDotTerms = 64 * kMaxRunningSum;

}  // namespace hlofarm
