// Tests the attention kernels for sm_90, as the back end builds them.
#include <algorithm>
#include <catch2/catch.hpp>

#include "tests/support/attention.h"
#include "tests/support/compiled.h"
#include "tests/support/skip.h"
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

// Skipping ends the program, so these tests have a tag and a run of their own.
void SkipWithoutHopper() {
  SkipWithoutGpu();
  if (TestTarget().sm != kHopper) Skip("this test needs a GPU of sm_90");
}

// Compiles with the last or the first of the configs with wgmma.
artifact::Artifact CompileCase(const AttentionCase& test, bool takes_last) {
  const auto pick = [&](std::vector<autotune::CandidateName> names) {
    std::erase_if(names, [](const autotune::CandidateName& name) { return !name.config.starts_with("wgmma"); });
    return names.at(takes_last ? names.size() - 1 : 0);
  };
  artifact::Artifact artifact = Must(CompileInProcess(AttentionText(test), {.target = TestTarget()}, pick));
  CHECK(ConfigsOf(artifact).size() == (test.has_gradient ? 2 : 1));
  return artifact;
}

// A bias's gradient is left to other kernels.
void Check(AttentionCase test, Type type, bool takes_last = false) {
  test.key_type = test.value_type = type;
  test.has_gradient = test.has_gradient && test.bias.empty();
  INFO(AttentionText(test));
  CheckAttention(test, CompileCase(test, takes_last));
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
  // An assembler may drop `setmaxnreg` with no error, and spill the sums. This is its machine code for 240 registers.
  constexpr std::string_view kGrowRegisters("\xc8\x79\0\0\xf0\0\0\0", 8);
  CHECK(std::ranges::count_if(artifact.kernels, [&](const artifact::Kernel& kernel) {
          return std::get<artifact::GpuKernel>(kernel).cubin.find(kGrowRegisters) != std::string::npos;
        }) == 2);
}

TEST_CASE("attention with wgmma has every feature", "[gpu][sm90][attention]") {
  SkipWithoutHopper();
  const auto [type, features] = GENERATE(table<Type, int>({{kBF16, 128}, {kF16, 64}}));
  for (const AttentionCase& test : AttentionCases(type, type, features)) Check(test, type);
}

TEST_CASE("attention with wgmma takes heads of any multiple of 8", "[gpu][sm90][attention]") {
  SkipWithoutHopper();
  Check({.sizes = {1, 2, 1, 150, 200, 8, 120}, .is_causal = true}, kBF16);
  Check({.sizes = {1, 2, 2, 150, 200, 72, 24}, .has_dropout = true, .has_f32_results = true}, kF16);
  Check({.sizes = {1, 2, 1, 150, 200, 256, 256}, .is_causal = true, .has_gradient = false}, kBF16);
  Check({.sizes = {1, 1, 1, 150, 200, 192, 128}, .mask = Mask::kSegments, .has_gradient = false}, kF16);
}

TEST_CASE("a block of attention with wgmma takes many tiles", "[gpu][sm90][attention]") {
  SkipWithoutHopper();
  // These are shared out by heads, in pairs, and with the longest first.
  Check({.sizes = {150, 2, 2, 3, 130, 8, 8}}, kBF16);
  Check({.sizes = {5, 26, 26, 130, 130, 8, 8}, .is_causal = true, .mask = Mask::kPadding}, kF16);
  Check({.sizes = {70, 2, 1, 130, 66, 8, 8}, .is_causal = true}, kBF16, /*takes_last=*/true);
  Check({.sizes = {70, 2, 2, 66, 130, 72, 8}, .is_causal = true}, kF16);
  // A warp classifies 32 blocks at a time.
  Check({.sizes = {2, 1, 1, 40, 9000, 16, 16}, .mask = Mask::kPadding}, kBF16);
  Check({.sizes = {1, 4, 1, 3000, 70, 16, 16}, .mask = Mask::kSegments}, kBF16);
}

TEST_CASE("attention with wgmma takes scores that are far apart, or far from zero", "[gpu][sm90][attention]") {
  SkipWithoutHopper();
  // The queries are multiplied by the gain. An offset replaces their first feature, and its size that of the keys.
  const auto [type, gain, offset] = GENERATE(table<Type, double, double>(
      {{kF16, 8, 0}, {kBF16, 40, 0}, {kBF16, 1e4, 0}, {kF16, 1, -8}, {kBF16, 1, -8}, {kF16, 1, 80}, {kF16, 1, -80}}));
  CAPTURE(Name(type), gain, offset);
  constexpr int64_t kFeatures = 16;
  const AttentionCase test{.sizes = {1, 1, 1, 70, 400, kFeatures, kFeatures},
                           .key_type = type,
                           .value_type = type,
                           .is_causal = true,
                           .has_f32_results = true,
                           .has_gradient = gain == 1};
  const artifact::Artifact artifact = CompileCase(test, /*takes_last=*/false);
  std::vector<Tensor> arguments = SeededArguments(artifact, /*seed=*/1);
  Tensor& q = arguments[compiler::kQueries];
  Tensor& k = arguments[compiler::kKeys];
  for (int64_t i = 0; i < q.shape().Count(); ++i)
    q.SetDouble(i, offset != 0 && i % kFeatures == 0 ? offset : gain * q.GetDouble(i));
  for (int64_t i = 0; offset != 0 && i < k.shape().Count(); i += kFeatures) k.SetDouble(i, std::abs(offset));
  CheckAgainstInterpreter(AttentionText(test), artifact, arguments, /*tolerance=*/3e-2);
}

TEST_CASE("random attentions are right with wgmma", "[gpu][sm90][attention]") {
  SkipWithoutHopper();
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
