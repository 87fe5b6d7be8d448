#include "backends/triton/configs.h"

#include <algorithm>
#include <ranges>

#include "backends/triton/kernels.h"
#include "backends/triton/search_space.h"

namespace hlofarm::backends::triton {
namespace {

// These are m, n, k, stages and warps, the best first. docs/users/triton.md says how they were chosen.
constexpr TritonTiling kDotHints[] = {
    {128, 128, 64, 3, 4}, {128, 128, 64, 3, 8}, {256, 128, 32, 5, 8}, {128, 256, 64, 3, 8}, {128, 64, 64, 3, 4},
    {64, 128, 64, 3, 4},  {64, 64, 64, 3, 4},   {32, 32, 64, 3, 4},   {16, 16, 32, 2, 2},
};
// Attention has no use for k, but another dot of its computation may.
constexpr TritonTiling kAttentionHints[] = {
    {64, 64, 32, 3, 4},   {64, 64, 32, 1, 4}, {128, 64, 32, 3, 8},
    {128, 128, 32, 3, 4}, {64, 32, 32, 3, 4}, {16, 16, 32, 1, 4},
};
constexpr size_t kMaxPromising = 2;
// Beyond this, the sums leave a thread no registers for anything else.
constexpr int64_t kMaxSumsInThread = 128;
constexpr int64_t kThreadsInWarp = 32;

bool FitsRegisters(int64_t words, int warps, const GpuLimits& gpu) {
  return words <= std::min(kMaxSumsInThread * kThreadsInWarp * warps, gpu.registers / 2);
}

// Adds a config unless the list has one of that name. Only the first few can be promising.
void AddConfig(const std::string& tile, const TritonTiling& tiling, bool promising, std::vector<Config>& configs) {
  std::string name = Cat(tile, tiling.stages > 1 ? Cat(",stages=", tiling.stages) : "", ",warps=", tiling.warps);
  if (std::ranges::count(configs, name, &Config::name) > 0) return;
  configs.push_back(
      {.name = std::move(name), .promising = promising && configs.size() < kMaxPromising, .settings = Encode(tiling)});
}

bool HasCostlyProducer(const Computation& body, Value value) {
  std::vector<bool> feeds(body.size());
  feeds[value] = true;
  for (; value >= 0; --value) {
    if (!feeds[value]) continue;
    if (compiler::Has(body[value].opcode, compiler::kElementwise) &&
        compiler::Has(body[value].opcode, compiler::kCostly))
      return true;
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
  const bool may_win =
      (problem.m | problem.n | problem.k) % 8 != 0 || std::ranges::any_of(body.instructions, [](const Instruction& op) {
        return compiler::Has(op.opcode, compiler::kElementwise);
      });
  const auto add = [&](const TritonTiling& tiling, bool promising) {
    const int64_t words = std::ssize(dots) * tiling.m * tiling.n * CeilDiv(problem.operand_bits, 32);
    const int64_t staged = std::ssize(dots) * (tiling.m + tiling.n) * tiling.k * tiling.stages * ByteWidth(lhs.type);
    if (FitsRegisters(words, tiling.warps, gpu) && staged <= gpu.shared_bytes)
      AddConfig(Cat("tile=", tiling.m, "x", tiling.n, "x", tiling.k), tiling, promising, configs);
  };
  const std::vector<TritonTiling> hinted = PruneByHints(problem, gpu, kDotHints);
  const auto fills_gpu = [&](const TritonTiling& tiling) {
    return 4 * problem.batch * CeilDiv(problem.m, tiling.m) * CeilDiv(problem.n, tiling.n) >= 3 * gpu.multiprocessors;
  };
  for (const TritonTiling& tiling : hinted) {
    if (fills_gpu(tiling)) add(tiling, may_win);
  }
  for (const TritonTiling& tiling : hinted | std::views::reverse) add(tiling, false);
  if (configs.empty()) add(*std::rbegin(kDotHints), false);
  if (!exhaustive) return;
  for (const TritonTiling& tiling : SearchSpace(problem, gpu, /*exhaustive=*/true)) add(tiling, false);
}

void AddAttentionConfigs(const Computation& body, const Attention& attention, const GpuLimits& gpu, bool exhaustive,
                         std::vector<Config>& configs) {
  const Instruction& first = body[attention.first_dot];
  const Shape& values = body.shape(body[attention.second_dot].operands[1 - attention.weights_side]);
  const Shape& lhs = body.shape(first.operands[0]);
  const int64_t queries = first.shape.dims.back() * first.shape.dims[first.shape.rank() - 2] / attention.keys;
  const int64_t width = CeilPowerOfTwo(values.dims[values.rank() - 1 - attention.weights_side]);
  const int64_t key_bytes = CeilPowerOfTwo(lhs.dims.back()) * ByteWidth(lhs.type);
  const auto add = [&](TritonTiling tiling, bool promising) {
    tiling.m = static_cast<int>(std::clamp<int64_t>(CeilPowerOfTwo(queries), 16, tiling.m));
    tiling.n = static_cast<int>(std::clamp<int64_t>(CeilPowerOfTwo(attention.keys), 16, tiling.n));
    tiling.warps = std::min(tiling.warps, std::max(tiling.m / 16, 4));
    const int64_t staged =
        tiling.m * key_bytes + (tiling.stages + 1) * tiling.n * (key_bytes + width * ByteWidth(values.type));
    if (FitsRegisters(tiling.m * (tiling.n + width) * 2 / 3, tiling.warps, gpu) && staged <= gpu.shared_bytes)
      AddConfig(Cat("attention=", tiling.m, "x", tiling.n), tiling, promising, configs);
  };
  for (const TritonTiling& tiling : kAttentionHints) add(tiling, true);
  if (!exhaustive) return;
  for (const int m : {64, 128, 256}) {
    for (const int n : {32, 64, 128}) {
      for (int stages = 1; stages <= 4; ++stages) {
        for (const int warps : {4, 8}) add({m, n, 32, stages, warps}, false);
      }
    }
  }
}

// LLVM's kernels are about as fast for these and build in a hundredth of the time, so none is promising.
void AddRowConfigs(const Computation& body, std::vector<Config>& configs) {
  const Rows rows = RowsOf(body);
  for (const int64_t elements : {1024, 4096}) {
    const int64_t row = CeilPowerOfTwo(rows.length);
    const int at_once =
        static_cast<int>(std::min(std::max<int64_t>(elements / row, 1),
                                  CeilPowerOfTwo(rows.count > 0 ? rows.count : body.shape(body.results[0]).Count())));
    const int warps = static_cast<int>(std::clamp<int64_t>(at_once * row / 512, 4, 16));
    AddConfig(Cat(rows.count > 0 ? "rows=" : "elements=", at_once), {.m = at_once, .n = at_once, .warps = warps}, false,
              configs);
  }
}

}  // namespace

std::vector<Config> ConfigsFor(const Computation& fusion, const options::Target& target, bool exhaustive) {
  std::vector<Config> configs;
  if (const std::optional<Attention> attention = FindAttention(fusion)) {
    AddAttentionConfigs(fusion, *attention, GpuLimitsOf(target.sm), exhaustive, configs);
  } else if (DotsOf(fusion).empty()) {
    AddRowConfigs(fusion, configs);
  } else {
    AddDotConfigs(fusion, GpuLimitsOf(target.sm), exhaustive, configs);
  }
  return configs;
}

}  // namespace hlofarm::backends::triton
