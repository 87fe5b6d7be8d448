#pragma once

#include <string>
#include <string_view>

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// How HLO writes the IR's enums, in the order of their enumerators. MLIR differs at most in case, unless noted.
namespace text {
inline constexpr std::string_view kDirectionNames[] = {"EQ", "NE", "LT", "LE", "GT", "GE"};
inline constexpr std::string_view kPrecisionNames[] = {"default", "high", "highest"};
inline constexpr std::string_view kGradientNames[] = {"nothing", "input", "filter"};
inline constexpr std::string_view kFftNames[] = {"FFT", "IFFT", "RFFT", "IRFFT"};
inline constexpr std::string_view kTranspositionNames[] = {"NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"};
inline constexpr std::string_view kRngNames[] = {"rng_default", "rng_three_fry", "rng_philox"};
inline constexpr std::string_view kSingularVectorsNames[] = {"none", "thin", "full"};
inline constexpr std::string_view kGroupedDotNames[] = {"rows", "rows_by_transposes", "terms"};
inline constexpr std::string_view kMlirRngNames[] = {"DEFAULT", "THREE_FRY", "PHILOX"};
}  // namespace text

// Returns HLO text that ReadModule turns back into an equal program. Keys in lock files are digests of this text,
// so it must not change for existing ops.
std::string Print(const Module& module);
std::string Print(const Computation& computation);

// Appends the inside of HLO's constant(...), exact to the bit.
void AppendLiteral(std::string& text, const Tensor& tensor);

// Returns text such as ", dimensions={1}", or " 0.5" for a constant. It is empty if the instruction has no attributes.
std::string PrintAttributes(const Computation& computation, const Instruction& instruction);

}  // namespace hlofarm::compiler
