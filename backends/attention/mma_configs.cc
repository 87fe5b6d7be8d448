// Chooses the tilings of the kernels with mma.sync.
#include <algorithm>
#include <bit>

#include "backends/attention/mma.h"

namespace hlofarm::backends {
namespace {

using enum MmaKernel;
using enum options::Refusal::Kind;
using kernels::attention::kStrip;
using kernels::attention::Number;
using kernels::attention::Padded;

constexpr int64_t kMaxFeatures = 256;
constexpr int64_t kMaxLength = 1 << 30;
// At full precision, each tile adds one rounding to a sum. This many stay within the tolerance of base/summation.h.
constexpr int64_t kMaxPreciseTiles = 256;
constexpr int kPreciseTile = 32;
// That of a large GPU. Any other still gets enough blocks.
constexpr int64_t kMultiprocessors = 132;
constexpr int64_t kFewQueries = 16;
constexpr int64_t kMaxSplitRows = 256;
constexpr int64_t kMaxSplits = 128;
// A thread has registers for this many sums and scores, beside its operands and addresses.
constexpr int64_t kMaxSumsOfThread = 192;
// Bodies are unrolled for each of a thread's scores. More instructions than this would take too long to compile.
constexpr int64_t kMaxUnrolledInstructions = 2048;

int64_t MaxSharedBytes(int sm) { return (sm == 80 || sm == 87 ? 163 : sm >= 90 && sm < 120 ? 227 : 99) << 10; }

int FloorPower(int64_t x) { return static_cast<int>(std::bit_floor<uint64_t>(std::max<int64_t>(x, 1))); }
int64_t CeilPower(int64_t x) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(x)); }

bool HasPreciseF32(const MmaProblem& problem) { return problem.NumberOf(problem.key_type()) == Number::kF32; }
int64_t PackedRows(const MmaProblem& problem) { return problem.sizes.queries * problem.sizes.heads_in_group(); }

int64_t CountTilesOfWalk(const MmaProblem& problem, const MmaLaunch& launch) {
  const compiler::AttentionSizes& sizes = problem.sizes;
  if (launch.kernel == kKeyGradients) return sizes.heads_in_group() * CeilDiv(sizes.queries, launch.tile);
  return CeilDiv(sizes.keys, launch.tile);
}

int64_t CountSumsOfThread(const MmaProblem& problem, const MmaLaunch& launch) {
  const int features = Padded(problem.sizes.features);
  const int value_features = Padded(problem.sizes.value_features);
  int64_t columns = value_features + launch.tile;
  if (launch.kernel == kQueryGradient) columns = features + 2 * launch.tile;
  if (launch.kernel == kKeyGradients)
    columns = (SeparatesKeyGradients(problem) ? std::max(features, value_features) : features + value_features) +
              2 * launch.tile;
  return launch.strips * columns / 2;
}

bool IsTooMuchCode(const MmaProblem& problem, const MmaLaunch& launch) {
  return CountBodyInstructions(problem) * launch.strips * launch.tile / 2 > kMaxUnrolledInstructions;
}

// Shrinks a tiling to the problem and to the GPU, and sets its stages and its splits.
MmaLaunch Fit(const MmaProblem& problem, MmaLaunch launch) {
  const bool keeps_keys = launch.kernel == kKeyGradients;
  const int64_t rows = keeps_keys ? problem.sizes.keys : problem.sizes.queries;
  const int64_t walked = keeps_keys ? problem.sizes.queries : problem.sizes.keys;
  const bool is_precise = HasPreciseF32(problem);
  launch.tile = std::clamp<int64_t>(CeilPower(walked), kStrip, is_precise ? kPreciseTile : launch.tile);
  const auto is_too_large = [&] {
    return CountSumsOfThread(problem, launch) > kMaxSumsOfThread || IsTooMuchCode(problem, launch);
  };
  if (is_precise || is_too_large() || launch.rows() > CeilPower(rows)) launch.strips = 1;
  while (launch.tile > kStrip && is_too_large()) launch.tile /= 2;
  while (launch.warps > 1 && launch.rows() > CeilPower(rows)) launch.warps /= 2;
  const auto shared_bytes = [&] {
    launch.stages = CountTilesOfWalk(problem, launch) > 1 ? 2 : 1;
    return CountSharedBytes(problem, launch);
  };
  const int64_t room = MaxSharedBytes(problem.target.sm);
  // A block that has a multiprocessor to itself needs more warps to hide its latencies.
  if (2 * shared_bytes() > room && launch.rows() < rows && CountBlocks(problem, launch) >= 2 * kMultiprocessors)
    launch.warps *= 2;
  for (const auto& [size, least] :
       {std::pair{&launch.tile, 2 * kStrip}, {&launch.strips, 1}, {&launch.tile, kStrip}, {&launch.warps, 1}}) {
    while (shared_bytes() > room && *size > least) *size /= 2;
  }
  if (keeps_keys) {
    constexpr int64_t kMinTilesOfSplit = 4;
    const int64_t tiles = CountTilesOfWalk(problem, launch);
    launch.splits = std::clamp<int64_t>(
        std::min(3 * kMultiprocessors / CountBlocks(problem, launch), tiles / kMinTilesOfSplit), 1, kMaxSplits);
    if (is_precise) launch.splits = std::max<int64_t>(launch.splits, CeilDiv(tiles, kMaxPreciseTiles));
  }
  return launch;
}

std::string NameOf(const MmaLaunch& launch) { return Cat(launch.warps, "x", launch.strips * kStrip, "x", launch.tile); }

void AddConfig(std::string name, const std::vector<MmaLaunch>& launches, bool is_promising,
               std::vector<Config>& configs) {
  if (std::ranges::count(configs, name, &Config::name) > 0) return;
  configs.push_back({.name = std::move(name), .promising = is_promising, .settings = Encode(launches)});
}

// Lists the tilings that a kernel starts from, the best first.
std::vector<MmaLaunch> ListTilings(const MmaProblem& problem, MmaKernel kernel) {
  // A gradient holds two tiles of scores at once.
  const int tile = kernel == kForward ? 64 : 32;
  std::vector<MmaLaunch> tilings{
      {kernel, 4, 2, tile}, {kernel, 4, 1, tile}, {kernel, 4, 2, tile / 2}, {kernel, 2, 2, 32}};
  for (MmaLaunch& tiling : tilings) tiling = Fit(problem, tiling);
  const int64_t blocks_to_fill_gpu = (kernel == kForward ? 3 : 2) * kMultiprocessors;
  if (CountBlocks(problem, tilings[0]) < blocks_to_fill_gpu) std::swap(tilings[0], tilings[1]);
  return tilings;
}

// Returns nothing if even the least stages are too large.
std::optional<MmaLaunch> FitSplitKeys(const MmaProblem& problem, int64_t wanted_blocks) {
  constexpr int kWarps = 4;
  constexpr int kStages = 3;
  constexpr int64_t kMinTilesOfWarp = 2;
  MmaLaunch launch{.kernel = kSplitKeys, .tile = kStrip};
  const int64_t tiles = CountTilesOfWalk(problem, launch);
  launch.warps = std::min(kWarps, FloorPower(tiles / kMinTilesOfWarp));
  launch.stages = std::min<int64_t>(kStages, CeilDiv(tiles, launch.warps));
  const int64_t room = MaxSharedBytes(problem.target.sm);
  if (2 * CountSharedBytes(problem, launch) > room) launch.stages = std::min(launch.stages, 2);
  while (launch.warps > 1 && 2 * CountSharedBytes(problem, launch) > room) launch.warps /= 2;
  launch.splits = FloorPower(
      std::min({wanted_blocks / CountBlocks(problem, launch), tiles / (launch.warps * kMinTilesOfWarp), kMaxSplits}));
  if (HasPreciseF32(problem))
    launch.splits = std::max<int64_t>(launch.splits, CeilPower(CeilDiv(tiles, launch.warps * kMaxPreciseTiles)));
  if (launch.splits > kMaxSplits) return std::nullopt;
  return launch;
}

}  // namespace

Number MmaProblem::NumberOf(Type type) const {
  if (type == Type::kF32) return is_precise ? Number::kF32 : Number::kTf32;
  return type == Type::kBF16 ? Number::kBF16 : Number::kF16;
}

MmaProblem DescribeForMma(const CompileUnit& unit) {
  MmaProblem problem{*compiler::DescribeAttention(unit.computation), unit.target()};
  problem.is_precise = problem.attr().precision == compiler::Precision::kHighest ||
                       unit.options.matmul_precision == options::MatmulPrecision::kHighest;
  return problem;
}

bool SeparatesKeyGradients(const MmaProblem& problem) {
  return (Padded(problem.sizes.features) + Padded(problem.sizes.value_features) + 2 * kStrip) / 2 > kMaxSumsOfThread;
}

int64_t CountBlocks(const MmaProblem& problem, const MmaLaunch& launch) {
  const compiler::AttentionSizes& sizes = problem.sizes;
  const int64_t key_matrices = sizes.batches * sizes.key_heads * launch.splits;
  if (launch.kernel == kSplitKeys) return key_matrices * CeilDiv(PackedRows(problem), kStrip);
  if (launch.kernel == kKeyGradients) return key_matrices * CeilDiv(sizes.keys, launch.rows());
  return sizes.batches * sizes.heads * CeilDiv(sizes.queries, launch.rows());
}

int64_t CountSharedBytes(const MmaProblem& problem, const MmaLaunch& launch) {
  const int64_t pair = problem.KeyBytes() + problem.ValueBytes();
  const int64_t walked = launch.stages * launch.tile;
  switch (launch.kernel) {
    case kForward: return launch.rows() * problem.KeyBytes() + walked * pair;
    case kQueryGradient: return (launch.rows() + walked) * pair;
    case kKeyGradients: return launch.rows() * pair + walked * (pair + kernels::attention::kRowFactsBytes);
    case kSplitKeys: break;
  }
  const int64_t part = kStrip * kernels::attention::PartRowFloats(problem.sizes.value_features) * ByteWidth(Type::kF32);
  return kStrip * problem.KeyBytes() + launch.warps * std::max(walked * pair, part);
}

std::optional<options::Refusal> MmaRefuses(const MmaProblem& problem) {
  const compiler::AttentionSizes& sizes = problem.sizes;
  if (problem.target.sm < 80) return MakeRefusal(kRefusedTarget, "it needs sm_80 or later");
  if (std::max(sizes.features, sizes.value_features) > kMaxFeatures)
    return MakeRefusal(kRefusedShape, "a head has more than ", kMaxFeatures, " features");
  if (std::max(sizes.keys, PackedRows(problem)) > kMaxLength ||
      sizes.batches * sizes.heads * CeilDiv(std::max(sizes.queries, sizes.keys), kStrip) > kMaxLength)
    return MakeRefusal(kRefusedShape, "it is too large for one kernel");
  if (ListMmaConfigs(problem).empty() && ListSplitKeysConfigs(problem).empty())
    return MakeRefusal(kRefusedShape, "its sums are too long for full precision");
  return std::nullopt;
}

std::vector<Config> ListMmaConfigs(const MmaProblem& problem) {
  constexpr size_t kPromisingConfigs = 2;
  const std::vector<MmaLaunch> first = ListTilings(problem, problem.is_gradient() ? kQueryGradient : kForward);
  const std::vector<MmaLaunch> second = ListTilings(problem, kKeyGradients);
  std::vector<Config> configs;
  for (size_t i = 0; i < first.size(); ++i) {
    if (HasPreciseF32(problem) && CountTilesOfWalk(problem, first[i]) > kMaxPreciseTiles) continue;
    const bool is_promising = i < kPromisingConfigs && !PrefersSplitKeys(problem);
    if (!problem.is_gradient()) {
      AddConfig(Cat("mma=", NameOf(first[i])), {first[i]}, is_promising, configs);
    } else if (second[i].splits <= kMaxSplits) {
      AddConfig(Cat("mma=", NameOf(first[i]), ",keys=", NameOf(second[i])), {first[i], second[i]}, is_promising,
                configs);
    }
  }
  return configs;
}

std::vector<Config> ListSplitKeysConfigs(const MmaProblem& problem) {
  std::vector<Config> configs;
  if (problem.is_gradient() || (PackedRows(problem) > kMaxSplitRows && problem.sizes.queries > kFewQueries))
    return configs;
  for (const int64_t blocks : {3 * kMultiprocessors / 2, 3 * kMultiprocessors, 8 * kMultiprocessors}) {
    if (const std::optional<MmaLaunch> launch = FitSplitKeys(problem, blocks))
      AddConfig(Cat("split-keys=", launch->splits), {*launch}, configs.empty() || PrefersSplitKeys(problem), configs);
  }
  return configs;
}

bool PrefersSplitKeys(const MmaProblem& problem) {
  if (problem.is_gradient()) return false;
  // With more queries, it is still the only way to share a long walk among the idle multiprocessors.
  constexpr int64_t kManyKeys = 1024;
  const bool leaves_gpu_idle = PackedRows(problem) <= kMaxSplitRows && problem.sizes.keys >= kManyKeys &&
                               CountBlocks(problem, {.kernel = kSplitKeys}) < kMultiprocessors;
  return problem.sizes.queries <= kFewQueries || leaves_gpu_idle;
}

}  // namespace hlofarm::backends
