#include "runtime/calls/fft/fft_calls.h"

#include "absl/strings/str_join.h"

namespace hlofarm::runtime {

Shape FftProblem::Spectrum() const {
  Dims dims = Join({batch}, lengths);
  dims.back() = Frequencies();
  return {type, Join(dims, {2})};
}

std::optional<CallInfo> FftProblem::Inspect(const artifact::Place& in, const artifact::Place& out,
                                            CallBounds& bounds) const {
  constexpr size_t kMaxRank = 3;
  if ((type != Type::kF32 && type != Type::kF64) || lengths.empty() || lengths.size() > kMaxRank) return std::nullopt;
  if (batch < 1 || std::ranges::min(lengths) < 1 || std::ranges::max(lengths) > kMaxFftLength) return std::nullopt;
  if (!bounds.Use(is_inverse ? out : in, Signal()) || !bounds.Use(is_inverse ? in : out, Spectrum()))
    return std::nullopt;
  return CallInfo{.name = Cat(is_inverse ? "i" : "", is_real ? "rfft " : "fft ", absl::StrJoin(lengths, "x"))};
}

}  // namespace hlofarm::runtime
