// Estimates how long tiled_dot.cuh takes with each shape of tile.
#pragma once

#include <string>
#include <vector>

#include "backends/tiled_dot/tiled_calls.h"

namespace hlofarm::backends::tiled_dot {

// How a launch divides its work.
struct Tiling {
  int64_t columns = 0;  // Those of all siblings together.
  int64_t cluster_blocks = 1;
  HF_FIELDS(Tiling, columns, cluster_blocks);

  std::string Name() const { return Cat("tile=", kTileRows, "x", columns, ",cluster=", cluster_blocks); }
  // The sums of the widest tile leave registers for fewer warps.
  int64_t Threads() const { return columns > 3 * kSide ? 384 : 512; }
  // Eight warps multiply, and one loads.
  int64_t EpilogueThreads() const { return Threads() - 9 * 32; }
};

// Lists the tilings that suit the call, from the fastest to the slowest.
std::vector<Tiling> RankTilings(const TiledCall& call);

double EstimateSeconds(const TiledCall& call, const Tiling& tiling);
// Does the same for a library's matmuls and a kernel for the epilogue.
double EstimateLibrarySeconds(const TiledCall& call);

}  // namespace hlofarm::backends::tiled_dot
