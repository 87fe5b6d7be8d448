#include <catch2/catch.hpp>

#include "tests/support/compiled.h"
#include "tests/support/large_program.h"

namespace hlofarm {
namespace {

TEST_CASE("large programs agree with the reference", "[large]") {
  for (uint64_t seed = 0; seed < (OnGpu() ? 60 : 20); ++seed) {
    CAPTURE(seed);
    CHECK_THAT(std::string(CheckLargeProgram(seed, {.target = TestTarget()}).message()), Catch::Equals(""));
  }
}

TEST_CASE("the samples of large programs notice results that are a tenth off", "[large]") {
  int results = 0;
  int noticed = 0;
  for (uint64_t seed = 100; seed < 110; ++seed) {
    for (const Estimate& expected : MakeLargeProgram(seed, /*allow_tf32=*/false).expected) {
      const std::span<const double> bounds = expected.bounds();
      bool is_tight = false;
      for (int64_t i = 0; i < std::ssize(bounds) && !is_tight; ++i)
        is_tight =
            bounds[i] == 0 || (std::isfinite(bounds[i]) && bounds[i] < 0.1 * std::abs(expected.value.GetDouble(i)));
      ++results;
      noticed += is_tight ? 1 : 0;
    }
  }
  CHECK(noticed >= 0.9 * results);
}

}  // namespace
}  // namespace hlofarm
