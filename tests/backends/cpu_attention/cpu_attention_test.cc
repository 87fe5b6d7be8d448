// Tests the CPU's kernels for an attention and its gradient.
#include <catch2/catch.hpp>

#include "tests/support/attention.h"
#include "tests/support/compiled.h"
#include "tests/support/status.h"

namespace hlofarm::backends {
namespace {

using Mask = AttentionCase::Mask;

artifact::Artifact CompileForCpu(const AttentionCase& test, std::string_view target = "cpu") {
  return Must(CompileInProcess(AttentionText(test), {.target = TargetNamed(target)}));
}

artifact::Artifact Check(const AttentionCase& test, std::string_view target = "cpu") {
  INFO(target << "\n" << AttentionText(test));
  artifact::Artifact artifact = CompileForCpu(test, target);
  CHECK(BackendsOfAttention(artifact) == std::vector<std::string>(test.has_gradient ? 2 : 1, "attention"));
  CheckAttention(test, artifact);
  return artifact;
}

bool HasParts(const artifact::Artifact& artifact) {
  return std::ranges::any_of(artifact.computations, [](const artifact::CompiledComputation& computation) {
    return computation.choice.winner.backend == "attention" && computation.choice.winner.config != "parts=1";
  });
}

TEST_CASE("a CPU's attention has every feature", "[attention]") {
  for (const AttentionCase& test : AttentionCases(Type::kF32, Type::kF32, /*features=*/20)) Check(test);
}

TEST_CASE("a CPU's attention is right for random cases, whatever its vectors", "[attention]") {
  for (uint64_t seed = 0; seed < 16; ++seed)
    Check(RandomAttentionCase(seed, /*max_length=*/90), seed % 4 == 0 ? "cpu:x86-64" : "cpu");
}

TEST_CASE("few blocks of rows share out their keys, also where hidden keys have weight", "[attention]") {
  const int64_t queries = GENERATE(1, 9);
  const double hidden_score = GENERATE(-1e30, -INFINITY);
  CHECK(HasParts(Check({.sizes = {.batches = 2, .heads = 2, .queries = queries, .keys = 1603, .features = 9},
                        .mask = Mask::kPadding,
                        .hidden_score = hidden_score,
                        .has_dropout = true,
                        .has_gradient = false})));
}

TEST_CASE("a few queries read several heads of a long cache together", "[attention]") {
  const int64_t queries = GENERATE(1, 7);
  const compiler::AttentionSizes sizes{
      .batches = 2, .heads = 6, .key_heads = 3, .queries = queries, .keys = 777, .features = 20, .value_features = 24};
  CHECK(HasParts(Check({.sizes = sizes,
                        .key_type = Type::kBF16,
                        .value_type = Type::kBF16,
                        .is_causal = true,
                        .mask = Mask::kPadding,
                        .bias = {1, 6, queries, 777},
                        .has_gradient = false})));
}

TEST_CASE("a gradient shares out its rows, with further sums of any shape", "[attention]") {
  const Dims bias = GENERATE(Dims{1, 1, 350, 9}, Dims{2, 3, 1, 9}, Dims{2, 3, 350, 9});
  CHECK(HasParts(Check({.sizes = {.batches = 2, .heads = 3, .queries = 350, .keys = 9, .features = 4}, .bias = bias})));
}

TEST_CASE("many batches take turns at the gradient of their shared bias", "[attention]") {
  Check({.sizes = {.batches = 19, .heads = 2, .key_heads = 2, .queries = 5, .keys = 7}, .bias = {1, 1, 5, 7}});
}

TEST_CASE("a CPU's attention takes long sums of features, of keys and of queries", "[attention]") {
  const auto sizes =
      GENERATE(compiler::AttentionSizes{.queries = 11, .keys = 30, .features = 577, .value_features = 515},
               compiler::AttentionSizes{.queries = 9, .keys = 20'001, .features = 2},
               compiler::AttentionSizes{.batches = 8, .queries = 2, .keys = 6001, .features = 2});
  Check({.sizes = sizes});
}

TEST_CASE("a CPU's attention keeps no score in memory", "[attention]") {
  constexpr int64_t kLength = 32'768;
  const artifact::Artifact artifact = CompileForCpu(
      {.sizes = {.heads = 16, .key_heads = 16, .queries = kLength, .keys = kLength, .features = 8}, .is_causal = true},
      "cpu:x86-64-v4");
  for (const artifact::CompiledComputation& computation : artifact.computations)
    CHECK(computation.scratch_bytes < kLength * kLength);
}

TEST_CASE("heads that would not fit on the stack are left to the expansion", "[attention]") {
  const AttentionCase test{.sizes = {.queries = 2, .keys = 3, .features = 1200}, .has_gradient = false};
  CHECK(BackendsOfAttention(CompileForCpu(test)) == std::vector<std::string>{"expansion"});
}

}  // namespace
}  // namespace hlofarm::backends
