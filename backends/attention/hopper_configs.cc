// Chooses the tilings of the kernels for sm_90.
#include <algorithm>

#include "backends/attention/hopper.h"

namespace hlofarm::backends {
namespace {

using Order = HopperTiling::Order;

constexpr int kHopper = 90;
constexpr int64_t kMultiprocessors = 132;
constexpr int64_t kPanelColumns = 64;
constexpr int64_t kFeatureMultiple = 8;
constexpr int64_t kMaxForwardFeatures = 256;
constexpr int64_t kMaxGradientFeatures = 128;
// With both lengths at most this, a block's tiles would be mostly padding.
constexpr int64_t kMaxShortLength = 64;
// The kernels add a few lengths, and count the blocks of all heads, in 32 bits.
constexpr int64_t kMaxLength = 1 << 28;
// The bodies are unrolled for up to 64 scores. With more instructions they take long to compile, and bound the speed.
constexpr int64_t kMaxBodyInstructions = 128;
// An order or a number of splits is good enough if it keeps this share of the multiprocessors busy.
constexpr double kGoodOccupancy = 0.88;
// With narrow heads, a step of three warpgroups takes only this much longer than one of two.
constexpr double kStepTimeOfThreeGroups = 1.2;
// With fewer tiles of keys, a gradient is better left to kernels that also share out the queries.
constexpr int64_t kMinGradientTiles = kMultiprocessors / 3;
// Splits cost two more launches, which only a tile of this many steps repays.
constexpr int64_t kMinStepsToSplit = 24;

int64_t WidestHead(const AttentionProblem& problem) {
  return std::max(problem.sizes.features, problem.sizes.value_features);
}

bool CanRun(const AttentionProblem& problem) {
  const compiler::AttentionSizes& sizes = problem.sizes;
  const int64_t length = std::max(sizes.queries, sizes.keys);
  if (problem.is_gradient() && std::ssize(problem.op->shapes()) > compiler::kMainGradients) return false;
  return problem.key_type() != Type::kF32 && sizes.features % kFeatureMultiple == 0 &&
         sizes.value_features % kFeatureMultiple == 0 &&
         WidestHead(problem) <= (problem.is_gradient() ? kMaxGradientFeatures : kMaxForwardFeatures) &&
         length > kMaxShortLength && length <= kMaxLength &&
         sizes.batches * sizes.heads * CeilDiv(length, kPanelColumns) <= kMaxLength &&
         CountBodyInstructions(problem) <= kMaxBodyInstructions;
}

double Occupancy(int64_t blocks) { return static_cast<double>(blocks) / RoundUp(blocks, kMultiprocessors); }

// Whether some tiles of a head may be much more work than others.
bool IsUneven(const AttentionProblem& problem) { return HasBand(problem.attr(), problem.sizes) || HasMask(problem); }

// Sets the order, and returns about what share of the multiprocessors it keeps busy.
double ChooseOrder(const AttentionProblem& problem, HopperTiling& tiling) {
  tiling.order = Order::kByHeads;
  const int64_t tiles = CountHopperBlocks(problem, tiling);
  if (!IsUneven(problem)) return Occupancy(tiles);
  tiling.order = Order::kInPairs;
  const double of_pairs = Occupancy(CountHopperBlocks(problem, tiling));
  if (of_pairs >= kGoodOccupancy) return of_pairs;
  tiling.order = Order::kLongestFirst;
  // The longest tile of a triangle is twice the mean.
  return std::min(1.0, static_cast<double>(tiles) / (2 * kMultiprocessors));
}

// Returns how many tiles the busiest block of a forward kernel takes.
int64_t CountRounds(const AttentionProblem& problem, const HopperTiling& tiling) {
  return CeilDiv(CountHopperBlocks(problem, tiling), kMultiprocessors);
}

Config MakeConfig(const HopperTiling& tiling, bool is_promising) {
  return {.name = Cat(kHopperConfigPrefix, tiling.query_block, "x", tiling.key_block,
                      tiling.splits > 1 ? Cat(",splits=", tiling.splits) : ""),
          .promising = is_promising,
          .settings = Encode(tiling)};
}

std::vector<Config> ListForwardConfigs(const AttentionProblem& problem) {
  // Each of these nearly fills shared memory.
  std::vector<HopperTiling> tilings;
  if (WidestHead(problem) <= kPanelColumns) {
    tilings = {{128, 128, 2, 4, 4}, {192, 128, 2, 4, 4}};
    // Under a band, the taller tile has more steps with hidden scores, which cancels its gain.
    if (!HasBand(problem.attr(), problem.sizes) &&
        CountRounds(problem, tilings[1]) * kStepTimeOfThreeGroups < CountRounds(problem, tilings[0]))
      std::swap(tilings[0], tilings[1]);
  } else if (WidestHead(problem) <= 2 * kPanelColumns) {
    tilings = {{128, 128, 1, 2, 3}};
  } else {
    tilings = {{128, 64, 1, 2, 2}};
  }
  std::vector<Config> configs;
  for (HopperTiling& tiling : tilings) {
    ChooseOrder(problem, tiling);
    configs.push_back(MakeConfig(tiling, /*is_promising=*/true));
  }
  return configs;
}

// The default has the fewest splits that fill the GPU.
std::vector<Config> ListGradientConfigs(const AttentionProblem& problem) {
  HopperTiling tiling =
      WidestHead(problem) <= kPanelColumns
          ? HopperTiling{.query_block = 128, .key_block = 128, .query_stages = 2, .key_stages = 2, .exchange_stages = 1}
          : HopperTiling{.query_block = 64, .key_block = 128, .query_stages = 3, .key_stages = 1, .exchange_stages = 2};
  const int64_t group = problem.sizes.heads_in_group();
  const bool is_long = group * CeilDiv(problem.sizes.queries, tiling.query_block) >= kMinStepsToSplit;
  std::vector<Config> configs;
  for (double best = 0; tiling.splits <= group && best < kGoodOccupancy; ++tiling.splits) {
    if (group % tiling.splits != 0) continue;
    const double occupancy = ChooseOrder(problem, tiling);
    if (occupancy <= best) continue;
    best = occupancy;
    configs.insert(is_long ? configs.begin() : configs.end(), MakeConfig(tiling, /*is_promising=*/false));
  }
  configs.front().promising = true;
  return configs;
}

}  // namespace

std::vector<Config> ListHopperConfigs(const AttentionProblem& problem, const options::Target& target) {
  if (target.sm != kHopper || !CanRun(problem)) return {};
  return problem.is_gradient() ? ListGradientConfigs(problem) : ListForwardConfigs(problem);
}

bool LeavesGpuIdle(const AttentionProblem& problem, const Config& config) {
  auto tiling = config.SettingsAs<HopperTiling>();
  tiling.order = Order::kByHeads;
  return problem.is_gradient() && CountHopperBlocks(problem, tiling) < kMinGradientTiles;
}

int64_t CountHopperBlocks(const AttentionProblem& problem, const HopperTiling& tiling) {
  const compiler::AttentionSizes& sizes = problem.sizes;
  const int64_t heads = problem.is_gradient() ? sizes.key_heads * tiling.splits : sizes.heads;
  const int64_t tiles =
      problem.is_gradient() ? CeilDiv(sizes.keys, tiling.key_block) : CeilDiv(sizes.queries, tiling.query_block);
  return sizes.batches * heads * (tiling.order == Order::kInPairs ? CeilDiv(tiles, 2) : tiles);
}

}  // namespace hlofarm::backends
