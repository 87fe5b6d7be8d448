// The kernels of attention that any GPU from sm_80 on can run.
#pragma once

#include <vector>

#include "backends/attention/definitions.h"
#include "backends/attention/tiling.cuh"

namespace hlofarm::backends {

// An attention, with the options that its kernels depend on.
struct MmaProblem : AttentionProblem {
  options::Target target;
  bool is_precise = false;  // Whether TF32 is too coarse for it.

  kernels::attention::Number NumberOf(Type type) const;
  // The shared memory of one query or key, and of one value or row of d_out.
  int64_t KeyBytes() const { return SharedRowBytes(NumberOf(key_type()), sizes.features); }
  int64_t ValueBytes() const { return SharedRowBytes(NumberOf(value_type()), sizes.value_features); }
};
MmaProblem DescribeForMma(const CompileUnit& unit);

enum class MmaKernel : uint8_t { kForward, kSplitKeys, kQueryGradient, kKeyGradients };

// One kernel and its tiling. A config's settings are a list of these.
struct MmaLaunch {
  MmaKernel kernel = MmaKernel::kForward;
  int warps = 1;
  int strips = 1;
  int tile = 1;
  int stages = 1;
  int splits = 1;
  HF_FIELDS(MmaLaunch, kernel, warps, strips, tile, stages, splits);

  int rows() const { return warps * strips * kernels::attention::kStrip; }
};

// mma_configs.cc
std::optional<options::Refusal> MmaRefuses(const MmaProblem& problem);
std::vector<Config> ListMmaConfigs(const MmaProblem& problem);
// The list is empty unless the op has few queries.
std::vector<Config> ListSplitKeysConfigs(const MmaProblem& problem);
// Whether those configs are faster than any other.
bool PrefersSplitKeys(const MmaProblem& problem);
int64_t CountBlocks(const MmaProblem& problem, const MmaLaunch& launch);
int64_t CountSharedBytes(const MmaProblem& problem, const MmaLaunch& launch);
// Whether the gradients of the keys and of the values need a launch each.
bool SeparatesKeyGradients(const MmaProblem& problem);

// mma_launches.cc
absl::StatusOr<BuiltComputation> BuildMmaAttention(const MmaProblem& problem, const Config& config,
                                                   BuildContext& context);

}  // namespace hlofarm::backends
