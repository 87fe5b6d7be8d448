// The kernels of attention for sm_90, which multiply 16-bit floats with wgmma.
#pragma once

#include <vector>

#include "backends/attention/definitions.h"

namespace hlofarm::backends {

// A config's settings. The fields mean what the constants of the same names do in the kernels.
struct HopperTiling {
  // These are in the order of TileOrder, in hopper_schedule.cuh.
  enum class Order : uint8_t { kByHeads, kInPairs, kLongestFirst };

  int query_block = 0;
  int key_block = 0;
  int query_stages = 0;
  int key_stages = 0;
  int value_stages = 0;
  int exchange_stages = 0;
  int splits = 1;
  Order order = Order::kByHeads;
  HF_FIELDS(HopperTiling, query_block, key_block, query_stages, key_stages, value_stages, exchange_stages, splits,
            order);
};

// hopper_configs.cc
// The list is empty if these kernels cannot run the problem. Each name starts with kHopperConfigPrefix.
inline constexpr std::string_view kHopperConfigPrefix = "wgmma=";
std::vector<Config> ListHopperConfigs(const AttentionProblem& problem, const options::Target& target);
// Whether one of those configs has too few tiles to be the default.
bool LeavesGpuIdle(const AttentionProblem& problem, const Config& config);
// Returns the most blocks that have any work. The grid has no more than can run at once.
int64_t CountHopperBlocks(const AttentionProblem& problem, const HopperTiling& tiling);

// hopper_launches.cc
absl::StatusOr<BuiltComputation> BuildHopperAttention(const AttentionProblem& problem, const Config& config,
                                                      const options::Target& target, BuildContext& context);

}  // namespace hlofarm::backends
