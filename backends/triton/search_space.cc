#include "backends/triton/search_space.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/shape.h"

namespace hlofarm::triton {
namespace {

constexpr int64_t kWavesOfLargeProblem = 5;
constexpr size_t kShapesWorthFiltering = 24;
constexpr int64_t kMaxWarps = 32;
constexpr int64_t kMaxStages = 5;

int64_t Up(int64_t x) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(x)); }
int64_t Down(int64_t x) { return static_cast<int64_t>(std::bit_floor<uint64_t>(x)); }

struct TileShape {
  int64_t m;
  int64_t n;
};

class Space {
 public:
  Space(const DotProblem& problem, const GpuLimits& gpu) : problem_(problem), gpu_(gpu) {
    const int64_t elements = 32 * gpu.registers / problem.result_bits;
    largest_.m = Down(static_cast<int64_t>(std::sqrt(elements)));
    largest_.n = Down(elements / largest_.m);
    if (Up(problem.m) < largest_.m) largest_ = {Up(problem.m), std::min(Down(elements / Up(problem.m)), Up(problem.n))};
    if (Up(problem.n) < largest_.n) largest_ = {std::min(Down(elements / Up(problem.n)), Up(problem.m)), Up(problem.n)};
    // From sm_90, four warps multiply 64 rows together.
    const bool uses_warp_groups = gpu.sm >= 90 && Tiles(largest_) >= kWavesOfLargeProblem * gpu.multiprocessors;
    smallest_ = {uses_warp_groups ? 64 : 16, 8};
    largest_ = {std::max(largest_.m, smallest_.m), std::max(largest_.n, smallest_.n)};
    least_warps_ = uses_warp_groups && problem.operand_bits < 32 ? 4 : 2;
    least_k_ = std::max(16, 128 / problem.operand_bits);
  }

  std::vector<TritonTiling> List(bool exhaustive) const {
    std::vector<TritonTiling> tilings;
    for (const TileShape& tile : Shapes(exhaustive)) {
      const int64_t most_warps = std::max(least_warps_, std::min(kMaxWarps, CeilDiv(tile.m, 16) * CeilDiv(tile.n, 8)));
      for (int64_t warps = least_warps_; warps <= most_warps; warps *= 2) {
        for (int64_t k = least_k_; k <= MostK(tile); k *= 2) {
          const int64_t most_stages =
              std::min({CeilDiv(problem_.k, k), std::max<int64_t>(1, CeilDiv(TermsThatFit(tile), k)), kMaxStages});
          for (int stages = 1; stages <= most_stages; ++stages) {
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
    hint.k = static_cast<int>(std::clamp<int64_t>(hint.k, least_k_, MostK({hint.m, hint.n})));
    hint.stages = static_cast<int>(std::min<int64_t>(hint.stages, CeilDiv(problem_.k, hint.k)));
    return hint;
  }

 private:
  int64_t Tiles(const TileShape& tile) const {
    return problem_.batch * CeilDiv(problem_.m, tile.m) * CeilDiv(problem_.n, tile.n);
  }
  // In shared memory.
  int64_t TermsThatFit(const TileShape& tile) const {
    return 8 * gpu_.shared_bytes / (problem_.result_bits * (tile.m + tile.n));
  }
  int64_t MostK(const TileShape& tile) const {
    return std::max(least_k_, std::min(Up(problem_.k), Down(TermsThatFit(tile))));
  }

  std::vector<TileShape> Shapes(bool exhaustive) const {
    std::vector<TileShape> shapes;
    for (int64_t m = smallest_.m; m <= largest_.m; m *= 2) {
      // A square tile loads the least for its products.
      const bool stays_square = m < problem_.m && m / 2 <= largest_.n && 2 * m >= smallest_.n;
      const int64_t least = stays_square && !problem_.rhs_is_costly ? std::max(smallest_.n, m / 2) : smallest_.n;
      const int64_t most = stays_square && !problem_.lhs_is_costly ? std::min(largest_.n, 2 * m) : largest_.n;
      for (int64_t n = least; n <= most; n *= 2) shapes.push_back({m, n});
    }
    if (exhaustive || shapes.size() < kShapesWorthFiltering) return shapes;
    std::erase_if(shapes, [&](const TileShape& tile) { return Tiles(tile) < gpu_.multiprocessors; });
    return shapes.empty() ? std::vector{smallest_} : shapes;
  }

  const DotProblem& problem_;
  const GpuLimits& gpu_;
  TileShape smallest_{};
  TileShape largest_{};
  int64_t least_warps_ = 0;
  int64_t least_k_ = 0;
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

}  // namespace hlofarm::triton
