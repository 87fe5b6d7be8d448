// Tests the loops for convolutions with one output in each group.
#include <catch2/catch.hpp>

#include "tests/backends/library_checks.h"

namespace hlofarm::backends {
namespace {

void CheckLoops(const std::string& text, double tolerance = 1e-4, const options::Target& target = TestTarget()) {
  CAPTURE(text);
  const artifact::Artifact artifact = Must(CompileInProcess(WholeModule(text), {.target = target, .prefer = "llvm"}));
  CHECK(ConfigOf(artifact).ends_with(",channels"));
  CHECK(Outline(artifact) == "K");
  CheckAgainstInterpreter(text, artifact, SeededArguments(artifact, 1), tolerance);
}

TEST_CASE("a filter of one signal is one kernel, which stores no padding") {
  CheckLoops(R"(x = f32[1,33001,1] parameter(0)  w = f32[131,1,1] parameter(1)
      c = f32[1,33001,1] convolution(x, w), window={size=131 pad=65_65}, dim_labels=b0f_0io->b0f)");
  CheckLoops(R"(x = f64[2,261,131,3] parameter(0)  w = f64[5,3,3,1] parameter(1)
      c = f64[2,131,127,1] convolution(x, w), window={size=5x3 stride=2x1 pad=2_2x0_0 rhs_dilate=1x2}, dim_labels=b01f_01io->b01f)",
             1e-12);
}

TEST_CASE("a filter of one signal is the default on a GPU too", "[toolkit]") {
  SkipWithoutToolkit();
  CHECK(ConfigOf(BuildForGpu(R"(x = f32[9,64,64,1] parameter(0)  w = f32[3,3,1,1] parameter(1)
      c = f32[9,64,64,1] convolution(x, w), window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_01io->b01f)",
                             1e-4)) == "lanes=1,channels");
}

TEST_CASE("a depthwise convolution is one kernel") {
  CheckLoops(R"(x = bf16[2,30,29,42] parameter(0)  w = bf16[3,3,2,21] parameter(1)
      c = bf16[2,30,29,21] convolution(x, w), window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_01io->b01f, feature_group_count=21)",
             0x1p-7);
}

TEST_CASE("the gradient of a depthwise filter reads its operands in place on a CPU") {
  CheckLoops(R"(x = f32[3,20,19,21] parameter(0)  dy = f32[3,20,19,21] parameter(1)
      dw = f32[3,3,1,21] convolution(x, dy), window={size=20x19 pad=1_1x1_1}, dim_labels=f01b_i01o->01bf, batch_group_count=21)",
             1e-4, TargetNamed("cpu"));
}

}  // namespace
}  // namespace hlofarm::backends
