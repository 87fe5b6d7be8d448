// Compares generated programs with the interpreter, under all back ends.
#include <catch2/catch.hpp>

#include "tests/support/compiled.h"
#include "tests/support/large_program.h"

namespace hlofarm::backends {
namespace {

TEST_CASE("random programs agree with the interpreter") {
  // The plainest x86-64 has other vector widths, and calls the C library where it lacks an instruction.
  const std::vector<options::CompileOptions> variants{{.target = TestTarget()},
                                                      {.target = TestTarget(), .prefer = "llvm"},
                                                      {.target = OnGpu() ? TestTarget() : TargetNamed("cpu:x86-64"),
                                                       .matmul_precision = options::MatmulPrecision::kHighest}};
  for (uint64_t seed = 0; seed < 240; ++seed) {
    CAPTURE(seed);
    CHECK(std::string(CheckRandomProgram(seed, variants[seed % variants.size()]).message()).empty());
  }
}

TEST_CASE("random programs agree with the interpreter under any config") {
  for (uint64_t seed = 1000; seed < 1150; ++seed) {
    CAPTURE(seed);
    const options::Target target = OnGpu() || seed % 3 != 0 ? TestTarget() : TargetNamed("cpu:x86-64");
    CHECK(std::string(CheckRandomProgram(seed, {.target = target}, /*any_config=*/true).message()).empty());
  }
}

TEST_CASE("tuning rejects no candidate of a random program") {
  for (uint64_t seed = 2000; seed < 2060; ++seed) {
    CAPTURE(seed);
    CHECK(std::string(CheckRandomProgram(seed, {.target = TestTarget(), .effort = options::Effort::kFast}).message())
              .empty());
  }
}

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
    for (const compiler::Estimate& expected : MakeLargeProgram(seed, /*allow_tf32=*/false).expected) {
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
}  // namespace hlofarm::backends
