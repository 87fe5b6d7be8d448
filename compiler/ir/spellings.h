// How HLO writes the IR's enums, in the order of their enumerators. MLIR differs at most in case, unless noted.
#pragma once

#include <string_view>

namespace hlofarm::compiler::text {

inline constexpr std::string_view kDirectionNames[] = {"EQ", "NE", "LT", "LE", "GT", "GE"};
inline constexpr std::string_view kPrecisionNames[] = {"default", "high", "highest"};
inline constexpr std::string_view kGradientNames[] = {"nothing", "input", "filter"};
inline constexpr std::string_view kFftNames[] = {"FFT", "IFFT", "RFFT", "IRFFT"};
inline constexpr std::string_view kTranspositionNames[] = {"NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"};
inline constexpr std::string_view kRngNames[] = {"rng_default", "rng_three_fry", "rng_philox"};
inline constexpr std::string_view kMlirRngNames[] = {"DEFAULT", "THREE_FRY", "PHILOX"};

}  // namespace hlofarm::compiler::text
