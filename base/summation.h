// These limits keep the error of an f32 sum within about kSumTolerance times the sum of its terms' magnitudes.
// The relative error of a running sum grows with its length: by up to 2e-8 for each term if the terms are equal, and by
// up to 6e-8 for each term that is lost beside a much larger one.
#pragma once

#include <cstdint>

namespace hlofarm {

inline constexpr double kSumTolerance = 2e-5;
// At most this many terms are added one after another. A longer sum is split into blocks that each start from zero.
inline constexpr int64_t kMaxRunningSum = 256;
// Up to this many terms, the blocks' sums may be added in f32 too. The two levels then round 320 times, or by 1.9e-5.
inline constexpr int64_t kMaxDotTerms = 64 * kMaxRunningSum;

}  // namespace hlofarm
