#include "tests/support/attention.h"

#include <catch2/catch.hpp>

#include "tests/support/compiled.h"

namespace hlofarm {
namespace {

void CheckExpansion(const AttentionCase& test) {
  const std::string text = AttentionText(test);
  CAPTURE(text);
  const artifact::Artifact artifact = Compile(text, "expansion");
  CHECK(BackendsOfAttention(artifact) == std::vector<std::string>(test.has_gradient ? 2 : 1, "expansion"));
  CheckAttention(test, artifact);
}

TEST_CASE("the expansion of attention has every feature") {
  for (const AttentionCase& test : AttentionCases(Type::kF32, Type::kF32, 8)) CheckExpansion(test);
}

TEST_CASE("the expansion of attention is right for random cases") {
  for (uint64_t seed = 0; seed < 8; ++seed) CheckExpansion(RandomAttentionCase(seed, 160));
}

TEST_CASE("the expansion of attention takes memory that is linear in the length") {
  const auto bytes_at = [](int64_t length) {
    const AttentionCase test{.sizes = {1, 8, 2, length, length, 64, 64}, .is_causal = true};
    return Compile(AttentionText(test), "expansion").PeakBytes();
  };
  CHECK(bytes_at(32'768) <= 4.1 * bytes_at(8192));
}

}  // namespace
}  // namespace hlofarm
