#include "backends/tiled_dot/tilings.h"

#include <algorithm>
#include <tuple>

namespace hlofarm::backends::tiled_dot {
namespace {

// These describe an H100 or an H200 under load.
constexpr int64_t kMultiprocessors = 132;
constexpr double kCyclesPerSecond = 1.5e9;
constexpr double kBytesPerSecond = 3.3e12;
constexpr double kLaunchSeconds = 3e-6;
// These are the rates of one multiprocessor in one cycle.
constexpr double kMultiplications = 2048;
constexpr double kCachedBytes = 40;
constexpr double kInstructions = 100;
// One warp cannot keep its scheduler busy.
constexpr double kInstructionsOfOneWarp = 18;
constexpr int64_t kWarpSize = 32;
constexpr int64_t kWarpsWithoutEpilogue = 9;
// The tensor cores idle for this many cycles for each column, while a tile's sums are stored.
constexpr double kCyclesToStoreColumn = 3;
// A library splits long sums, and has more shapes of tile, so it is seldom worse than this.
constexpr double kMinLibraryEfficiency = 0.75;

int64_t CountTiles(const Matmul& matmul, const Tiling& tiling) {
  return matmul.batch * RoundUp(CeilDiv(matmul.m, kTileRows), tiling.cluster_blocks) *
         CeilDiv(matmul.n * matmul.Siblings(), tiling.columns);
}

double CyclesToMultiplyTile(const Matmul& matmul, const Tiling& tiling) {
  const int64_t loaded = (kTileRows + tiling.columns / tiling.cluster_blocks) * kSide * ByteWidth(matmul.operand_type);
  const double step = std::max(kTileRows * tiling.columns * kSide / kMultiplications, loaded / kCachedBytes);
  return matmul.Steps() * step + tiling.columns * kCyclesToStoreColumn;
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
  const int64_t warps = tiling.Threads() / kWarpSize - kWarpsWithoutEpilogue;
  const double multiplying = CyclesToMultiplyTile(matmul, tiling);
  const double overlapped =
      std::max(multiplying, instructions / std::min(warps * kInstructionsOfOneWarp, kInstructions));
  const int64_t waves = CeilDiv(CountTiles(matmul, tiling), kMultiprocessors);
  const double cycles = multiplying + (waves - 1) * overlapped + instructions / kInstructions;
  return kLaunchSeconds + std::max(cycles / kCyclesPerSecond, epilogue.bytes / kBytesPerSecond);
}

double EstimateLibrarySeconds(const TiledCall& call) {
  const auto& [matmul, epilogue] = call;
  const int64_t dots = std::ssize(matmul.addends) * matmul.Siblings();
  const int64_t sum_bytes = dots * matmul.Count() * ByteWidth(matmul.sum_type);
  const TiledCall bare{matmul, {.tile_widths = TileWidthsOf(matmul)}};
  const double peak = static_cast<double>(matmul.Count()) * matmul.Siblings() * matmul.Steps() * kSide /
                      (kMultiplications * kMultiprocessors * kCyclesPerSecond);
  const double seconds = dots * kLaunchSeconds + std::min(EstimateSeconds(bare, RankTilings(bare)[0]) - kLaunchSeconds,
                                                          peak / kMinLibraryEfficiency);
  if (dots == 1 && epilogue.is_plain) return seconds;
  return seconds + kLaunchSeconds + (sum_bytes + epilogue.bytes) / kBytesPerSecond;
}

}  // namespace hlofarm::backends::tiled_dot
