#include "backends/triton/kernels.h"

namespace hlofarm::backends::triton {

Values DotsOf(const Computation& computation) {
  Values dots;
  for (Value value = 0; value < computation.size(); ++value) {
    if (computation[value].opcode == Opcode::kDot) dots.push_back(value);
  }
  return dots;
}

absl::StatusOr<Kernels> EmitKernels(const Computation& body, const TritonTiling& tiling, int sm) {
  if (const std::optional<Attention> attention = FindAttention(body))
    return EmitAttention(body, *attention, tiling, sm);
  return DotsOf(body).empty() ? EmitRows(body, tiling) : EmitDots(body, tiling, sm);
}

}  // namespace hlofarm::backends::triton
