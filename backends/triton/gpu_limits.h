#pragma once

#include <cstdint>

namespace hlofarm::backends {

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

}  // namespace hlofarm::backends
