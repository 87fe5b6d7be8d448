// Tests the attention kernels for sm_90, as the back end builds them.
#include <algorithm>
#include <catch2/catch.hpp>

#include "tests/support/attention.h"
#include "tests/support/compiled.h"
#include "tests/support/status.h"

namespace hlofarm::backends {
namespace {

using enum Type;
using Mask = AttentionCase::Mask;
using Names = std::vector<std::string>;

constexpr int kHopper = 90;

// Returns the configs of the artifact's attention ops, sorted.
Names ConfigsOf(const artifact::Artifact& artifact) {
  Names configs;
  for (const artifact::CompiledComputation& computation : artifact.computations) {
    if (computation.choice.winner.backend == "attention") configs.push_back(computation.choice.winner.config);
  }
  std::ranges::sort(configs);
  return configs;
}

// Runs the case with the last or the first of its configs with wgmma. A bias's gradient is left to other kernels.
void Check(AttentionCase test, Type type, bool takes_last = false) {
  if (TestTarget().sm != kHopper) {
    WARN("skipped: the GPU is not sm_90");
    return;
  }
  test.key_type = test.value_type = type;
  test.has_gradient = test.has_gradient && test.bias.empty();
  const std::string text = AttentionText(test);
  INFO(text);
  const artifact::Artifact artifact =
      Must(CompileInProcess(text, {.target = TestTarget()}, [&](std::vector<autotune::CandidateName> names) {
        std::erase_if(names, [](const autotune::CandidateName& name) { return !name.config.starts_with("wgmma"); });
        return names.at(takes_last ? names.size() - 1 : 0);
      }));
  CHECK(ConfigsOf(artifact).size() == (test.has_gradient ? 2 : 1));
  CheckAttention(test, artifact);
}

TEST_CASE("attention of 16-bit floats uses wgmma by default on sm_90", "[toolkit][attention]") {
  SkipWithoutToolkit();
  const AttentionCase test{.sizes = {1, 16, 4, 2048, 2048, 128, 128},
                           .key_type = kBF16,
                           .value_type = kBF16,
                           .is_causal = true,
                           .mask = Mask::kSegments};
  const auto artifact = Must(CompileInProcess(AttentionText(test), {.target = TargetNamed("cuda:sm_90")}));
  CHECK(ConfigsOf(artifact) == Names{"wgmma=128x128", "wgmma=64x128,splits=4"});
}

TEST_CASE("attention with wgmma has every feature", "[gpu][attention]") {
  SkipWithoutGpu();
  const auto [type, features] = GENERATE(table<Type, int>({{kBF16, 128}, {kF16, 64}}));
  for (const AttentionCase& test : AttentionCases(type, type, features)) Check(test, type);
}

TEST_CASE("attention with wgmma takes heads of any multiple of 8", "[gpu][attention]") {
  SkipWithoutGpu();
  Check({.sizes = {1, 2, 1, 150, 200, 8, 120}, .is_causal = true}, kBF16);
  Check({.sizes = {1, 2, 2, 150, 200, 72, 24}, .has_dropout = true, .has_f32_results = true}, kF16);
  Check({.sizes = {1, 2, 1, 150, 200, 256, 256}, .is_causal = true, .has_gradient = false}, kBF16);
  Check({.sizes = {1, 1, 1, 150, 200, 192, 128}, .mask = Mask::kSegments, .has_gradient = false}, kF16);
}

TEST_CASE("a block of attention with wgmma takes many tiles", "[gpu][attention]") {
  SkipWithoutGpu();
  // These are shared out by heads, in pairs, and with the longest first.
  Check({.sizes = {150, 2, 2, 3, 130, 8, 8}}, kBF16);
  Check({.sizes = {5, 26, 26, 130, 130, 8, 8}, .is_causal = true, .mask = Mask::kPadding}, kF16);
  Check({.sizes = {70, 2, 1, 130, 66, 8, 8}, .is_causal = true}, kBF16, /*takes_last=*/true);
  // A warp classifies 32 blocks at a time.
  Check({.sizes = {2, 1, 1, 40, 9000, 16, 16}, .mask = Mask::kPadding}, kBF16);
  Check({.sizes = {1, 4, 1, 3000, 70, 16, 16}, .mask = Mask::kSegments}, kBF16);
}

TEST_CASE("random attentions are right with wgmma", "[gpu][attention]") {
  SkipWithoutGpu();
  const uint64_t seed = GENERATE(range(100, 116));
  CAPTURE(seed);
  AttentionCase test = RandomAttentionCase(seed, 400);
  test.sizes.keys += 64;
  if (!test.bias.empty()) test.bias.back() = test.sizes.keys;
  test.sizes.features = RoundUp(test.sizes.features, 8);
  test.sizes.value_features = RoundUp(test.sizes.value_features, 8);
  Check(test, test.value_type == kF16 ? kF16 : kBF16, /*takes_last=*/seed % 2 == 1);
}

}  // namespace
}  // namespace hlofarm::backends
