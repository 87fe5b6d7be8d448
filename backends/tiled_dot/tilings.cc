#include "backends/tiled_dot/tilings.h"

#include <algorithm>
#include <tuple>

namespace hlofarm::backends::tiled_dot {
namespace {

// These are fitted to an H100 and an H200 at their power limits.
constexpr int64_t kMultiprocessors = 132;
constexpr double kCyclesPerSecond = 1.5e9;
constexpr double kBytesPerSecond = 3.3e12;
constexpr double kLaunchSeconds = 2.5e-6;
constexpr double kClusterSeconds = 0.4e-6;
// These are the rates of one multiprocessor in one cycle.
constexpr double kMultiplications = 2048;
constexpr double kCachedBytes = 44;
constexpr double kInstructions = 140;
// One warp cannot keep its scheduler busy.
constexpr double kInstructionsOfOneThread = 0.5;
// The left operand costs a step as much as this many more columns would, and so do loads that no cluster shares.
constexpr int64_t kColumnsForLhs = 30;
constexpr int64_t kColumnsForOwnLoads = 7;
// The tensor cores idle for this many cycles for each column, while a tile's sums are stored.
constexpr double kCyclesToStoreColumn = 3;
// An epilogue's further bytes take this share of their own time, although they overlap the multiplications.
constexpr double kShareOfBytes = 0.35;
// A library splits long sums, and has more shapes of tile, so it is faster than these bounds. It waits for its stores.
constexpr double kMaxLibraryShare = 0.97;
constexpr double kMinLibraryEfficiency = 0.7;
constexpr double kLibraryEfficiencyInF32 = 0.85;
constexpr double kLibraryCyclesForTile = 1800;

int64_t CountTiles(const Matmul& matmul, const Tiling& tiling) {
  return matmul.batch * RoundUp(CeilDiv(matmul.m, kTileRows), tiling.cluster_blocks) *
         CeilDiv(matmul.n * matmul.Siblings(), tiling.columns);
}

double CyclesToMultiplyTile(const Matmul& matmul, const Tiling& tiling) {
  const int64_t loaded = (kTileRows + tiling.columns / tiling.cluster_blocks) * kSide * ByteWidth(matmul.operand_type);
  const int64_t columns = tiling.columns + kColumnsForLhs + (tiling.cluster_blocks == 1 ? kColumnsForOwnLoads : 0);
  const double step = std::max(kTileRows * columns * kSide / kMultiplications, loaded / kCachedBytes);
  return matmul.Steps() * step + tiling.columns * kCyclesToStoreColumn;
}

int64_t CountWaves(const Matmul& matmul, const Tiling& tiling) {
  return CeilDiv(CountTiles(matmul, tiling), kMultiprocessors);
}

}  // namespace

std::vector<Tiling> RankTilings(const TiledCall& call) {
  std::vector<Tiling> tilings;
  for (const int64_t width : call.epilogue.tile_widths) {
    for (const int64_t cluster_blocks : {2, 1}) tilings.push_back({width * call.matmul.Siblings(), cluster_blocks});
  }
  std::ranges::sort(tilings, {}, [&](const Tiling& tiling) {
    return std::tuple(EstimateSeconds(call, tiling), -tiling.columns, tiling.cluster_blocks);
  });
  return tilings;
}

double EstimateSeconds(const TiledCall& call, const Tiling& tiling) {
  const auto& [matmul, epilogue] = call;
  const double instructions = epilogue.instructions * kTileRows * tiling.columns / matmul.Siblings();
  const double multiplying = CyclesToMultiplyTile(matmul, tiling);
  // The epilogue's instructions compete with the tensor cores for registers, so they hide little but their latencies.
  const double first = multiplying + instructions / kInstructions;
  const double later = std::max(first, instructions / (tiling.EpilogueThreads() * kInstructionsOfOneThread));
  const int64_t further_bytes = std::max<int64_t>(epilogue.bytes - matmul.Count() * ByteWidth(matmul.sum_type), 0);
  const double seconds = (first + (CountWaves(matmul, tiling) - 1) * later) / kCyclesPerSecond +
                         kShareOfBytes * further_bytes / kBytesPerSecond;
  return kLaunchSeconds + (tiling.cluster_blocks - 1) * kClusterSeconds +
         std::max(seconds, epilogue.bytes / kBytesPerSecond);
}

double EstimateLibrarySeconds(const TiledCall& call) {
  const auto& [matmul, epilogue] = call;
  const TiledCall bare{matmul, {.tile_widths = TileWidthsOf(matmul)}};
  const Tiling tiling = RankTilings(bare)[0];
  const double tiled = kMaxLibraryShare * (EstimateSeconds(bare, tiling) - kLaunchSeconds) +
                       (CountWaves(matmul, tiling) - 1) * kLibraryCyclesForTile / kCyclesPerSecond;
  const double peak = static_cast<double>(matmul.Count()) * matmul.Siblings() * matmul.Steps() * kSide /
                      (kMultiplications * kMultiprocessors * kCyclesPerSecond);
  const int64_t dots = std::ssize(matmul.addends) * matmul.Siblings();
  // A library has wide tiles for sums of f32 too.
  const double efficiency = matmul.sum_type == Type::kF32 ? kLibraryEfficiencyInF32 : kMinLibraryEfficiency;
  const double seconds = dots * kLaunchSeconds + std::min(tiled, peak / efficiency);
  if (dots == 1 && epilogue.is_plain) return seconds;
  const int64_t bytes = dots * matmul.Count() * ByteWidth(matmul.sum_type) + epilogue.bytes;
  const double computing =
      epilogue.instructions * matmul.Count() / (kInstructions * kMultiprocessors * kCyclesPerSecond);
  return seconds + kLaunchSeconds + std::max(bytes / kBytesPerSecond, computing);
}

}  // namespace hlofarm::backends::tiled_dot
