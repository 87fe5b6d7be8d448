#include "backends/triton/search_space.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/shape.h"

namespace hlofarm::backends::triton {
namespace {

constexpr int64_t kWavesOfLargeProblem = 5;
constexpr size_t kShapesWorthFiltering = 24;
constexpr int64_t kMaxWarps = 32;
constexpr int64_t kMaxStages = 5;

int64_t FloorPowerOfTwo(int64_t x) { return static_cast<int64_t>(std::bit_floor<uint64_t>(x)); }

struct TileShape {
  int64_t m;
  int64_t n;
};

class Space {
 public:
  Space(const DotProblem& problem, const GpuLimits& gpu) : problem_(problem), gpu_(gpu) {
    const int64_t elements = 32 * gpu.registers / problem.result_bits;
    largest_.m = FloorPowerOfTwo(static_cast<int64_t>(std::sqrt(elements)));
    largest_.n = FloorPowerOfTwo(elements / largest_.m);
    if (CeilPowerOfTwo(problem.m) < largest_.m)
      largest_ = {CeilPowerOfTwo(problem.m),
                  std::min(FloorPowerOfTwo(elements / CeilPowerOfTwo(problem.m)), CeilPowerOfTwo(problem.n))};
    if (CeilPowerOfTwo(problem.n) < largest_.n)
      largest_ = {std::min(FloorPowerOfTwo(elements / CeilPowerOfTwo(problem.n)), CeilPowerOfTwo(problem.m)),
                  CeilPowerOfTwo(problem.n)};
    // From sm_90, four warps multiply 64 rows together.
    const bool uses_warp_groups = gpu.sm >= 90 && Tiles(largest_) >= kWavesOfLargeProblem * gpu.multiprocessors;
    smallest_ = {uses_warp_groups ? 64 : 16, 8};
    largest_ = {std::max(largest_.m, smallest_.m), std::max(largest_.n, smallest_.n)};
    min_warps_ = uses_warp_groups && problem.operand_bits < 32 ? 4 : 2;
    min_k_ = std::max(16, 128 / problem.operand_bits);
  }

  std::vector<TritonTiling> List(bool exhaustive) const {
    std::vector<TritonTiling> tilings;
    for (const TileShape& tile : Shapes(exhaustive)) {
      const int64_t max_warps = std::max(min_warps_, std::min(kMaxWarps, CeilDiv(tile.m, 16) * CeilDiv(tile.n, 8)));
      for (int64_t warps = min_warps_; warps <= max_warps; warps *= 2) {
        for (int64_t k = min_k_; k <= MaxK(tile); k *= 2) {
          const int64_t max_stages =
              std::min({CeilDiv(problem_.k, k), std::max<int64_t>(1, CeilDiv(TermsThatFit(tile), k)), kMaxStages});
          for (int stages = 1; stages <= max_stages; ++stages) {
            tilings.push_back({static_cast<int>(tile.m), static_cast<int>(tile.n), static_cast<int>(k), stages,
                               static_cast<int>(warps)});
          }
        }
      }
    }
    return tilings;
  }

  TritonTiling Clamp(TritonTiling hint) const {
    hint.m = static_cast<int>(std::clamp<int64_t>(hint.m, smallest_.m, largest_.m));
    hint.n = static_cast<int>(std::clamp<int64_t>(hint.n, smallest_.n, largest_.n));
    hint.k = static_cast<int>(std::clamp<int64_t>(hint.k, min_k_, MaxK({hint.m, hint.n})));
    hint.stages = static_cast<int>(std::min<int64_t>(hint.stages, CeilDiv(problem_.k, hint.k)));
    return hint;
  }

 private:
  int64_t Tiles(const TileShape& tile) const {
    return problem_.batch * CeilDiv(problem_.m, tile.m) * CeilDiv(problem_.n, tile.n);
  }
  // Returns how many terms of both operands' tiles fit in shared memory.
  int64_t TermsThatFit(const TileShape& tile) const {
    return 8 * gpu_.shared_bytes / (problem_.result_bits * (tile.m + tile.n));
  }
  int64_t MaxK(const TileShape& tile) const {
    return std::max(min_k_, std::min(CeilPowerOfTwo(problem_.k), FloorPowerOfTwo(TermsThatFit(tile))));
  }

  std::vector<TileShape> Shapes(bool exhaustive) const {
    std::vector<TileShape> shapes;
    for (int64_t m = smallest_.m; m <= largest_.m; m *= 2) {
      // A square tile loads the least data for its arithmetic.
      const bool stays_square = m < problem_.m && m / 2 <= largest_.n && 2 * m >= smallest_.n;
      const int64_t min_n = stays_square && !problem_.rhs_is_costly ? std::max(smallest_.n, m / 2) : smallest_.n;
      const int64_t max_n = stays_square && !problem_.lhs_is_costly ? std::min(largest_.n, 2 * m) : largest_.n;
      for (int64_t n = min_n; n <= max_n; n *= 2) shapes.push_back({m, n});
    }
    if (exhaustive || shapes.size() < kShapesWorthFiltering) return shapes;
    std::erase_if(shapes, [&](const TileShape& tile) { return Tiles(tile) < gpu_.multiprocessors; });
    return shapes.empty() ? std::vector{smallest_} : shapes;
  }

  const DotProblem& problem_;
  const GpuLimits& gpu_;
  TileShape smallest_{};
  TileShape largest_{};
  int64_t min_warps_ = 0;
  int64_t min_k_ = 0;
};

}  // namespace

std::vector<TritonTiling> SearchSpace(const DotProblem& problem, const GpuLimits& gpu, bool exhaustive) {
  return Space(problem, gpu).List(exhaustive);
}

std::vector<TritonTiling> PruneByHints(const DotProblem& problem, const GpuLimits& gpu,
                                       std::span<const TritonTiling> hints) {
  const Space space(problem, gpu);
  const std::vector<TritonTiling> all = space.List(/*exhaustive=*/false);
  std::vector<TritonTiling> kept;
  for (const TritonTiling& hint : hints) {
    const TritonTiling clamped = space.Clamp(hint);
    if (std::ranges::count(all, clamped) > 0 && std::ranges::count(kept, clamped) == 0) kept.push_back(clamped);
  }
  return kept.empty() ? std::vector(hints.begin(), hints.end()) : kept;
}

}  // namespace hlofarm::backends::triton
