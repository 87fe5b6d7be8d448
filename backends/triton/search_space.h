// The tilings that make sense for a dot on a GPU.
#pragma once

#include <bit>
#include <span>
#include <vector>

#include "backends/triton/gpu_limits.h"
#include "backends/triton/source.h"

namespace hlofarm::backends::triton {

inline int64_t CeilPowerOfTwo(int64_t x) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(x)); }

// The facts about a dot that decide its tilings.
struct DotProblem {
  int64_t batch = 1;
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  int operand_bits = 16;
  int result_bits = 32;
  // Whether an operand is a costly function, which is computed again for each tile of the other.
  bool lhs_is_costly = false;
  bool rhs_is_costly = false;
};

// Lists at least one tiling. Unless `exhaustive` is set, a large space omits tiles that leave multiprocessors idle.
std::vector<TritonTiling> SearchSpace(const DotProblem& problem, const GpuLimits& gpu, bool exhaustive);

// Clamps each hint to the problem's sizes, and keeps those that are in the space, in order. If none is, it returns the
// hints unchanged.
std::vector<TritonTiling> PruneByHints(const DotProblem& problem, const GpuLimits& gpu,
                                       std::span<const TritonTiling> hints);

}  // namespace hlofarm::backends::triton
