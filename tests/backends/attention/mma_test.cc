// Tests the attention kernels with mma.sync, as the back end builds them.
#include <catch2/catch.hpp>

#include "tests/support/attention.h"
#include "tests/support/compiled.h"
#include "tests/support/status.h"

namespace hlofarm::backends {
namespace {

using enum Type;
using Mask = AttentionCase::Mask;

artifact::Artifact CompileCase(const AttentionCase& test, const options::Target& target, bool is_precise,
                               const Picker& pick) {
  const auto precision = is_precise ? options::MatmulPrecision::kHighest : options::MatmulPrecision::kDefault;
  artifact::Artifact artifact =
      Must(CompileInProcess(AttentionText(test), {.target = target, .matmul_precision = precision}, pick));
  CHECK(BackendsOfAttention(artifact) == std::vector<std::string>(test.has_gradient ? 2 : 1, "attention"));
  return artifact;
}

void Check(const AttentionCase& test, bool is_precise, const Picker& pick) {
  INFO(AttentionText(test));
  CAPTURE(is_precise);
  CheckAttention(test, CompileCase(test, TestTarget(), is_precise, pick), !is_precise);
}

TEST_CASE("attention with mma.sync compiles for sm_80", "[toolkit][attention]") {
  SkipWithoutToolkit();
  CompileCase(
      {.sizes = {2, 2, 1, 40, 200, 12, 16}, .value_type = kBF16, .mask = Mask::kSegments, .bias = {1, 2, 1, 200}},
      TargetNamed("cuda:sm_80"), false, {});
}

TEST_CASE("attention with few queries splits its keys", "[toolkit][attention]") {
  SkipWithoutToolkit();
  const AttentionCase test{.sizes = {8, 16, 4, 1, 2048, 32, 32},
                           .key_type = kF16,
                           .value_type = kF16,
                           .mask = Mask::kPadding,
                           .has_gradient = false};
  const artifact::Artifact artifact = CompileCase(test, TargetNamed("cuda:sm_90"), false, {});
  CHECK_THAT(artifact.computations.at(0).choice.winner.config, Catch::StartsWith("split-keys"));
  CHECK(Outline(artifact) == "KK");
}

TEST_CASE("attention with mma.sync has every feature", "[gpu][attention]") {
  SkipWithoutGpu();
  const auto [key_type, value_type, features, is_precise] = GENERATE(table<Type, Type, int, bool>(
      {{kF32, kF32, 64, false}, {kF32, kF32, 20, true}, {kF32, kBF16, 64, false}, {kF16, kF16, 33, false}}));
  DYNAMIC_SECTION(Name(value_type) << " of " << features) {
    for (const AttentionCase& test : AttentionCases(key_type, value_type, features))
      Check(test, is_precise, ConfigStartingWith("mma"));
  }
}

TEST_CASE("attention with mma.sync takes large heads, and long sums", "[gpu][attention]") {
  SkipWithoutGpu();
  const Picker pick = ConfigStartingWith("mma");
  Check({.sizes = {1, 2, 1, 70, 90, 256, 256}, .is_causal = true}, GENERATE(false, true), pick);
  Check({.sizes = {1, 1, 1, 70, 90, 192, 128}, .key_type = kBF16, .value_type = kBF16}, false, pick);
  Check({.sizes = {2, 4, 1, 1500, 20, 16, 16}, .bias = {1, 1, 1, 20}}, true, pick);
  Check({.sizes = {1, 1, 1, 20, 8000, 8, 8}}, true, pick);
}

TEST_CASE("attention with mma.sync has large tiles for many heads", "[gpu][attention]") {
  SkipWithoutGpu();
  Check({.sizes = {12, 11, 11, 130, 66, 100, 128}, .is_causal = true, .window = 40}, false,
        ConfigStartingWith("mma=8x"));
  Check({.sizes = {3, 2, 1, 140, 200, 32, 32}, .value_type = kBF16, .mask = Mask::kPadding}, false,
        ConfigStartingWith("mma=4x32"));
}

TEST_CASE("attention with mma.sync has any further sum", "[gpu][attention]") {
  SkipWithoutGpu();
  // Hidden keys have weight here but no gradient, so the gradients of a row's scores do not add up to zero.
  const Dims bias = GENERATE(Dims{1, 1, 1, 1}, Dims{2, 2, 50, 1}, Dims{2, 2, 50, 70});
  Check({.sizes = {2, 2, 1, 50, 70, 8, 8}, .is_causal = true, .hidden_score = 0, .bias = bias}, true,
        ConfigStartingWith("mma"));
}

TEST_CASE("attention with mma.sync passes NaN on from rows that see no key", "[gpu][attention]") {
  SkipWithoutGpu();
  Check({.sizes = {1, 2, 2, 150, 140, 8, 8}, .is_causal = true, .hidden_score = -INFINITY}, true,
        ConfigStartingWith("mma"));
}

TEST_CASE("attention with split keys has every feature", "[gpu][attention]") {
  SkipWithoutGpu();
  AttentionCase test = GENERATE(values<AttentionCase>({
      {.sizes = {8, 16, 4, 1, 2048, 128, 128}, .key_type = kBF16, .value_type = kBF16, .mask = Mask::kPadding},
      {.sizes = {1, 2, 2, 3, 20'000, 16, 40}, .is_causal = true, .window = 9000, .has_soft_cap = true},
      {.sizes = {2, 6, 2, 16, 515, 7, 7}, .value_type = kF16, .mask = Mask::kSegments, .has_dropout = true},
      {.sizes = {1, 2, 1, 5, 300, 256, 256}, .mask = Mask::kScattered, .hidden_score = -INFINITY},
      {.sizes = {70, 4, 4, 2, 33, 64, 64}, .is_causal = true, .hidden_score = -20, .bias = {1, 4, 2, 33}},
  }));
  test.has_gradient = false;
  Check(test, true, ConfigStartingWith("split-keys"));
}

TEST_CASE("random attentions are right under any config with mma.sync", "[gpu][attention]") {
  SkipWithoutGpu();
  const uint64_t seed = GENERATE(range(0, 16));
  CAPTURE(seed);
  Check(RandomAttentionCase(seed, 300), seed % 3 == 0, [&](std::vector<autotune::CandidateName> names) {
    const autotune::CandidateName first = names[0];
    std::erase_if(names, [](const autotune::CandidateName& name) {
      return !name.config.starts_with("mma") && !name.config.starts_with("split-keys");
    });
    return names.empty() ? first : names[seed % names.size()];
  });
}

}  // namespace
}  // namespace hlofarm::backends
