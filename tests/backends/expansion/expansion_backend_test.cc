// Tests that algorithms reach back ends whole, and that their expansions run as one computation.
#include <catch2/catch.hpp>

#include "tests/support/compiled.h"
#include "tests/support/programs.h"

namespace hlofarm::backends {
namespace {

// Both are too large for their loops to become single kernels.
constexpr char kSort[] = R"(HloModule test
    less { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = pred[] compare(a, b), direction=LT }
    ENTRY e { x = f32[2,50000] parameter(0)  ROOT y = f32[2,50000] sort(x), dimensions={1}, to_apply=less })";

constexpr char kSolve[] = R"(x = f32[400,400] parameter(0)  b = f32[400,300] parameter(1)
    s = f32[] constant(0.02)  ss = f32[400,400] broadcast(s), dimensions={}  a = f32[400,400] multiply(x, ss)
    y = f32[400,300] triangular-solve(a, b), left_side=true, lower=true, unit_diagonal=true, transpose_a=NO_TRANSPOSE)";

const artifact::CompiledComputation& ComputationWith(const artifact::Artifact& artifact, const std::string& op) {
  const auto found = std::ranges::find(artifact.computations, std::vector{op}, &artifact::CompiledComputation::ops);
  REQUIRE(found != artifact.computations.end());
  return *found;
}

TEST_CASE("the expansion of an algorithm is one computation, whose loops are repeats") {
  const auto [text, op, outline] = GENERATE(table<std::string, std::string, std::string>(
      {{kSort, "sort", "[Kc]*R[Kc]+"}, {kSolve, "triangular-solve", "K [Kc]*R.*M.*"}}));
  CAPTURE(text);
  const artifact::Artifact artifact = CompileAndCheck(text, 2e-5, "expansion");
  CHECK(ComputationWith(artifact, op).choice.winner.backend == "expansion");
  CHECK_THAT(Outline(artifact), Catch::Matches(outline));
}

TEST_CASE("preferring llvm makes every piece of an algorithm generated code") {
  const artifact::Artifact artifact = CompileAndCheck(kSolve, 2e-5, "llvm");
  CHECK(ComputationWith(artifact, "triangular-solve").choice.winner.backend == "llvm");
  CHECK_THAT(Outline(artifact), Catch::Matches("[KRc ]+"));
}

TEST_CASE("complex arrays pass between algorithms, parameters and results without a copy") {
  const artifact::Artifact artifact = Compile(R"(x = c64[6,200] parameter(0)  r = c64[2,3,200] reshape(x)
      f = c64[2,3,200] fft(r), fft_type=FFT, fft_length={200}  y = c64[2,3,200] fft(f), fft_type=IFFT, fft_length={200})",
                                              "expansion");
  CHECK(artifact.steps.size() == 2);
  const Tensor x = SeededArguments({.parameters = {{Type::kF32, {6, 200, 2}}}}, 1)[0];
  const Tensor y = RunOne(artifact, x.Reinterpret(artifact.parameters[0])).Reinterpret(x.shape());
  for (int64_t i = 0; i < x.shape().Count(); ++i) REQUIRE(std::abs(y.GetDouble(i) - x.GetDouble(i)) < 1e-5);
}

TEST_CASE("kernels write and read the complex arrays of an algorithm") {
  CompileAndCheck(R"(x = f32[5,300] parameter(0)  f = c64[5,151] fft(x), fft_type=RFFT, fft_length={300}
      g = c64[5,151] multiply(f, f)  y = f32[5,300] fft(g), fft_type=IRFFT, fft_length={300})",
                  1e-4, "expansion");
}

TEST_CASE("a factorization of narrow floats reaches back ends in f32") {
  const artifact::Artifact artifact = CompileAndCheck(R"(a = bf16[40,40] parameter(0)  b = bf16[40,3] parameter(1)
      y = bf16[40,3] triangular-solve(a, b), left_side=true, lower=true, unit_diagonal=true, transpose_a=NO_TRANSPOSE)",
                                                      1e-2, "expansion");
  CHECK(ComputationWith(artifact, "triangular-solve").choice.computation ==
        "triangular-solve of f32[40,40] f32[40,3] giving f32[40,3]");
}

TEST_CASE("an expansion with constants builds for a GPU", "[toolkit]") {
  SkipWithoutToolkit();
  const artifact::Artifact artifact =
      Must(CompileInProcess(kSort, {.target = TargetNamed("cuda:sm_90"), .prefer = "expansion"}));
  CHECK(ComputationWith(artifact, "sort").choice.winner.backend == "expansion");
}

}  // namespace
}  // namespace hlofarm::backends
