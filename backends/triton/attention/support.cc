// Says which attention Triton takes, and with which tiles.
#include "backends/triton/support.h"

#include <algorithm>
#include <span>

#include "backends/triton/attention/attention.h"
#include "backends/triton/configs.h"
#include "base/summation.h"
#include "compiler/ir/dot_algorithm.h"

namespace hlofarm::backends::triton {
namespace {

using enum options::Refusal::Kind;
using compiler::AttentionProblem;

constexpr int64_t kMaxFeatures = 256;
// Rows and tiles are counted in 32 bits, and so are the elements within a tile.
constexpr int64_t kMaxRows = int64_t{1} << 29;
constexpr int64_t kMaxRowStride = int64_t{1} << 22;
constexpr int64_t kMaxScores = int64_t{1} << 38;

// These are m, n, an unused k, stages and warps, the best first.
constexpr TritonTiling kForwardHints[] = {{128, 128, 1, 3, 8}, {128, 64, 1, 3, 8}, {64, 64, 1, 2, 4},
                                          {64, 32, 1, 2, 4},   {32, 32, 1, 1, 4},  {16, 16, 1, 1, 4}};
constexpr TritonTiling kGradientHints[] = {
    {128, 64, 1, 2, 8}, {64, 64, 1, 2, 4}, {64, 32, 1, 2, 4}, {32, 32, 1, 1, 8}, {16, 16, 1, 1, 4}};

// A thread's sums and scores may take this many of its 255 registers.
constexpr int64_t kMaxWordsInThread = 192;
constexpr int64_t kThreadsInWarp = 32;

// The estimate errs on the safe side, because a default that does not fit would be an error.
bool Fits(const AttentionProblem& problem, const TritonTiling& tiling, int sm) {
  const int64_t depth = PaddedSide(problem.sizes.features);
  const int64_t width = PaddedSide(problem.sizes.value_features);
  const int64_t scores = int64_t{tiling.m} * tiling.n;
  const int64_t words = problem.is_gradient() ? tiling.m * (depth + width) + 2 * scores : tiling.m * width + scores;
  const int64_t key_bytes = depth * ByteWidth(problem.key_type());
  const int64_t row_bytes = key_bytes + width * ByteWidth(problem.value_type());
  // Tiles of f32 are copied once more to be transposed, and their scores may pass through shared memory.
  const bool is_wide = problem.key_type() == Type::kF32;
  int64_t bytes = tiling.m * (problem.is_gradient() ? row_bytes : key_bytes) +
                  (tiling.stages + (is_wide ? 1 : 0)) * tiling.n * row_bytes +
                  (is_wide ? 2 * scores * sizeof(float) : 0);
  for (const compiler::AttentionArray& extra : problem.extras()) {
    const int64_t rows = extra.shape.dims[2] > 1 ? std::max(tiling.m, tiling.n) : 1;
    const int64_t elements = std::min(scores, rows * (extra.shape.dims[3] > 1 ? std::max(tiling.m, tiling.n) : 1));
    bytes += elements * (tiling.stages * ByteWidth(extra.shape.type) + sizeof(float));
  }
  return words <= kMaxWordsInThread * kThreadsInWarp * tiling.warps && bytes < GpuLimitsOf(sm).shared_bytes;
}

std::optional<options::Refusal> CheckSizes(const AttentionProblem& problem, int sm) {
  const compiler::AttentionSizes& sizes = problem.sizes;
  if (std::max(sizes.features, sizes.value_features) > kMaxFeatures)
    return MakeRefusal(kRefusedShape, "a head has over ", kMaxFeatures, " features");
  const auto has_far_rows = [](const compiler::AttentionArray& array) { return array.strides[1] > kMaxRowStride; };
  if (sizes.batches * sizes.heads * std::max(sizes.queries, sizes.keys) > kMaxRows ||
      Product(sizes.ScoreDims()) > kMaxScores ||
      std::ranges::any_of(std::span(problem.operands).first(FirstExtraOf(problem.op->opcode)), has_far_rows)) {
    return MakeRefusal(kRefusedShape, "the sizes are beyond its 32-bit integers");
  }
  const int64_t terms = std::max(sizes.keys, problem.is_gradient() ? sizes.queries * sizes.heads_in_group() : 0);
  if (problem.key_type() == Type::kF32 && terms > kMaxRunningSum &&
      !UsesTf32(compiler::ImpliedAlgorithm(Type::kF32, problem.attr().precision, sm))) {
    return MakeRefusal(kRefusedShape, "its sums of more than ", kMaxRunningSum,
                       " products would drift at full precision");
  }
  return std::nullopt;
}

}  // namespace

std::optional<options::Refusal> CheckAttentionProblem(const AttentionProblem& problem, int sm) {
  for (const compiler::Body& body : problem.op->bodies) {
    if (const std::optional<options::Refusal> inner = CheckComputation(*body, sm))
      return MakeRefusal(inner->kind, "in a body of the attention, ", inner->reason);
  }
  if (std::optional<options::Refusal> refusal = CheckSizes(problem, sm)) return refusal;
  if (AttentionConfigs(problem, sm, /*exhaustive=*/false).empty())
    return MakeRefusal(kRefusedShape, "no tile fits in shared memory");
  const absl::Status emitted = EmitAttention(problem, {}, sm).status();
  if (emitted.ok()) return std::nullopt;
  return MakeRefusal(kRefusedShape, emitted.message());
}

std::vector<Config> AttentionConfigs(const AttentionProblem& problem, int sm, bool exhaustive) {
  const int64_t longer = std::max(problem.sizes.queries, problem.sizes.keys);
  std::vector<Config> configs;
  const auto add = [&](TritonTiling tiling) {
    tiling.m = static_cast<int>(
        std::min<int64_t>(tiling.m, PaddedSide(problem.is_gradient() ? longer : problem.sizes.queries)));
    tiling.n =
        static_cast<int>(std::min<int64_t>(tiling.n, PaddedSide(problem.is_gradient() ? longer : problem.sizes.keys)));
    if (Fits(problem, tiling, sm))
      AddConfig(Cat("attention=", tiling.m, "x", tiling.n), tiling, /*promising=*/false, configs);
  };
  for (const TritonTiling& hint : problem.is_gradient() ? std::span<const TritonTiling>(kGradientHints) : kForwardHints)
    add(hint);
  if (!exhaustive) return configs;
  for (const int m : {64, 128}) {
    for (const int n : {32, 64, 128}) {
      for (int stages = 1; stages <= 3; ++stages) {
        for (const int warps : {4, 8}) add({m, n, 1, stages, warps});
      }
    }
  }
  return configs;
}

}  // namespace hlofarm::backends::triton
