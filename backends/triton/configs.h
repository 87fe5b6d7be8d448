// The tilings that make sense for a fusion on a GPU, and the configs that name them.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backends/backend.h"
#include "backends/triton/kernels.h"

namespace hlofarm::backends::triton {

// The resources of a GPU that bound a tiling.
struct GpuLimits {
  int sm = 0;
  int64_t multiprocessors = 0;
  int64_t shared_bytes = 0;   // The most that a block may ask for.
  int64_t registers = 65536;  // The 32-bit registers of a block.
};

// A target names only a compute capability, so the limits are those of a common GPU that has it.
inline GpuLimits GpuLimitsOf(int sm) {
  switch (sm) {
    case 80: return {.sm = sm, .multiprocessors = 108, .shared_bytes = 166912};
    case 87: return {.sm = sm, .multiprocessors = 16, .shared_bytes = 166912};
    case 90: return {.sm = sm, .multiprocessors = 132, .shared_bytes = 232448};
    case 100:
    case 103: return {.sm = sm, .multiprocessors = 148, .shared_bytes = 232448};
    default: return {.sm = sm, .multiprocessors = 84, .shared_bytes = 101376};
  }
}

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

// Adds a config unless the list has one of that name. Only the first few can be promising.
void AddConfig(const std::string& tile, const TritonTiling& tiling, bool promising, std::vector<Config>& configs);

// Lists at least one config for a fusion, the likeliest first. Each config's settings are a TritonTiling. The
// exhaustive list starts with the short one.
std::vector<Config> ConfigsFor(const Computation& fusion, const options::Target& target, bool exhaustive);

}  // namespace hlofarm::backends::triton
