#include "backends/triton/configs.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <ranges>

#include "base/shape.h"

namespace hlofarm::backends::triton {
namespace {

constexpr int64_t kWavesOfLargeProblem = 5;
constexpr size_t kShapesWorthFiltering = 24;
constexpr int64_t kMaxWarps = 32;
constexpr int64_t kMaxStages = 5;

int64_t CeilPowerOfTwo(int64_t x) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(x)); }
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
    const TileShape whole{CeilPowerOfTwo(problem.m), CeilPowerOfTwo(problem.n)};
    if (whole.m < largest_.m) largest_ = {whole.m, std::min(FloorPowerOfTwo(elements / whole.m), whole.n)};
    if (whole.n < largest_.n) largest_ = {std::min(FloorPowerOfTwo(elements / whole.n), whole.m), whole.n};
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

// These are m, n, k, stages and warps, the best first. docs/users/triton.md says how they were chosen.
constexpr TritonTiling kDotHints[] = {
    {128, 128, 64, 3, 4}, {128, 128, 64, 3, 8}, {256, 128, 32, 5, 8}, {128, 256, 64, 3, 8}, {128, 64, 64, 3, 4},
    {64, 128, 64, 3, 4},  {64, 64, 64, 3, 4},   {32, 32, 64, 3, 4},   {16, 16, 32, 2, 2},
};
constexpr size_t kMaxPromising = 2;
// Beyond this, the sums leave a thread no registers for anything else.
constexpr int64_t kMaxSumsInThread = 128;
constexpr int64_t kThreadsInWarp = 32;

bool FitsRegisters(int64_t words, int warps, const GpuLimits& gpu) {
  return words <= std::min(kMaxSumsInThread * kThreadsInWarp * warps, gpu.registers / 2);
}

bool HasCostlyProducer(const Computation& body, Value value) {
  std::vector<bool> feeds(body.size());
  feeds[value] = true;
  for (; value >= 0; --value) {
    if (!feeds[value]) continue;
    const Opcode opcode = body[value].opcode;
    if (compiler::Has(opcode, compiler::kElementwise) && compiler::Has(opcode, compiler::kCostly)) return true;
    for (const Value operand : body[value].operands) feeds[operand] = true;
  }
  return false;
}

void AddDotConfigs(const Computation& body, const GpuLimits& gpu, bool exhaustive, std::vector<Config>& configs) {
  const Values dots = DotsOf(body);
  const Instruction& dot = body[dots[0]];
  const Shape& lhs = body.shape(dot.operands[0]);
  const int64_t m = lhs.dims[lhs.rank() - 2];
  const DotProblem problem{.batch = lhs.Count() / (m * lhs.dims.back()),
                           .m = m,
                           .n = dot.shape.dims.back(),
                           .k = lhs.dims.back(),
                           .operand_bits = BitWidth(lhs.type),
                           .result_bits = BitWidth(dot.type()),
                           .lhs_is_costly = HasCostlyProducer(body, dot.operands[0]),
                           .rhs_is_costly = HasCostlyProducer(body, dot.operands[1])};
  // cuBLASLt is hard to beat at a bare matmul, unless the rows are misaligned.
  const auto is_elementwise = [](const Instruction& op) { return compiler::Has(op.opcode, compiler::kElementwise); };
  const bool may_win =
      (problem.m | problem.n | problem.k) % 8 != 0 || std::ranges::any_of(body.instructions, is_elementwise);
  const auto add = [&](const TritonTiling& tiling, bool promising) {
    const int64_t words = std::ssize(dots) * tiling.m * tiling.n * CeilDiv(problem.operand_bits, 32);
    const int64_t staged = std::ssize(dots) * (tiling.m + tiling.n) * tiling.k * tiling.stages * ByteWidth(lhs.type);
    if (FitsRegisters(words, tiling.warps, gpu) && staged <= gpu.shared_bytes)
      AddConfig(Cat("tile=", tiling.m, "x", tiling.n, "x", tiling.k), tiling, promising, configs);
  };
  const std::vector<TritonTiling> hinted = PruneByHints(problem, gpu, kDotHints);
  for (const TritonTiling& tiling : hinted) {
    const int64_t tiles = problem.batch * CeilDiv(problem.m, tiling.m) * CeilDiv(problem.n, tiling.n);
    if (4 * tiles >= 3 * gpu.multiprocessors) add(tiling, may_win);  // It fills the GPU.
  }
  for (const TritonTiling& tiling : hinted | std::views::reverse) add(tiling, false);
  if (configs.empty()) add(*std::rbegin(kDotHints), false);
  if (!exhaustive) return;
  for (const TritonTiling& tiling : SearchSpace(problem, gpu, /*exhaustive=*/true)) add(tiling, false);
}

// LLVM's kernels are about as fast for these and build in a hundredth of the time, so none is promising.
void AddRowConfigs(const Computation& body, std::vector<Config>& configs) {
  const Rows rows = RowsOf(body);
  const int64_t count = rows.count > 0 ? rows.count : body.shape(body.results[0]).Count();
  const int64_t row = CeilPowerOfTwo(rows.length);
  for (const int64_t elements : {1024, 4096}) {
    const int at_once = static_cast<int>(std::min(std::max<int64_t>(elements / row, 1), CeilPowerOfTwo(count)));
    const int warps = static_cast<int>(std::clamp<int64_t>(at_once * row / 512, 4, 16));
    AddConfig(Cat(rows.count > 0 ? "rows=" : "elements=", at_once), {.m = at_once, .n = at_once, .warps = warps}, false,
              configs);
  }
}

}  // namespace

void AddConfig(const std::string& tile, const TritonTiling& tiling, bool promising, std::vector<Config>& configs) {
  std::string name = Cat(tile, tiling.stages > 1 ? Cat(",stages=", tiling.stages) : "", ",warps=", tiling.warps);
  if (std::ranges::count(configs, name, &Config::name) > 0) return;
  configs.push_back(
      {.name = std::move(name), .promising = promising && configs.size() < kMaxPromising, .settings = Encode(tiling)});
}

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

std::vector<Config> ConfigsFor(const Computation& fusion, const options::Target& target, bool exhaustive) {
  std::vector<Config> configs;
  if (DotsOf(fusion).empty()) {
    AddRowConfigs(fusion, configs);
  } else {
    AddDotConfigs(fusion, GpuLimitsOf(target.sm), exhaustive, configs);
  }
  return configs;
}

}  // namespace hlofarm::backends::triton
