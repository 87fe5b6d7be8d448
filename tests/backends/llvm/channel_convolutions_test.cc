// Tests the loops for convolutions with one output in each group, or with few features.
#include "backends/llvm/channel_convolutions.h"

#include <catch2/catch.hpp>
#include <set>

#include "absl/strings/str_replace.h"
#include "compiler/fusion/fusion.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/printer.h"
#include "compiler/ir/verifier.h"
#include "compiler/passes/passes.h"
#include "tests/backends/library_checks.h"
#include "tests/support/random_convolution.h"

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

TEST_CASE("a GPU's loops take a convolution of few features and both its gradients", "[toolkit]") {
  SkipWithoutToolkit();
  const auto [type, tolerance] = GENERATE(table<std::string, double>({{"f32", 5e-4}, {"bf16", 1e-2}}));
  const artifact::Artifact artifact = BuildForGpu(
      absl::StrReplaceAll(R"(x = #[9,90,86,3] parameter(0)  w = #[3,3,3,2] parameter(1)  dy = #[9,45,43,2] parameter(2)
      y = #[9,45,43,2] convolution(x, w), window={size=3x3 stride=2x2 pad=0_1x0_1}, dim_labels=b01f_01io->b01f
      r = #[3,3,3,2] reverse(w), dimensions={0,1}
      dx = #[9,90,86,3] convolution(dy, r), window={size=3x3 pad=2_1x2_1 lhs_dilate=2x2}, dim_labels=b01f_01oi->b01f
      dw = #[3,3,3,2] convolution(x, dy), window={size=45x43 pad=0_1x0_1 rhs_dilate=2x2}, dim_labels=f01b_i01o->01bf
      t = (#[9,45,43,2], #[9,90,86,3], #[3,3,3,2]) tuple(y, dx, dw))",
                          {{"#", type}}),
      tolerance);
  CHECK(std::ranges::count(artifact.computations, "lanes=1,channels",
                           [](const auto& computation) { return computation.choice.winner.config; }) == 3);
  // No windows are stored.
  for (const artifact::CompiledComputation& computation : artifact.computations)
    CHECK(computation.scratch_bytes < artifact.parameters[0].Bytes());
}

TEST_CASE("the gradient of a long filter keeps few partial totals, and loses no term", "[toolkit]") {
  SkipWithoutToolkit();
  const std::string text = R"(x = f32[1,100002,1] parameter(0)  dy = f32[60001,1,1] parameter(1)
      dw = f32[1,40002,1] convolution(x, dy), window={size=60001}, dim_labels=b0f_0io->b0f)";
  const artifact::Artifact artifact =
      Must(CompileInProcess(WholeModule(text), {.target = OnGpu() ? TestTarget() : TargetNamed("cuda:sm_90")}));
  CHECK(ConfigOf(artifact) == "lanes=1,channels");
  CHECK(artifact.scratch_bytes < 20 << 20);
  if (OnGpu()) {
    std::vector<Tensor> ones(artifact.parameters.begin(), artifact.parameters.end());
    for (Tensor& argument : ones)
      std::fill_n(reinterpret_cast<float*>(argument.data()), argument.shape().Count(), 1.0F);
    const Tensor sums = Must(RunArtifact(artifact, ones))[0];
    for (const int64_t tap : {0, 20'000, 40'001}) CHECK(sums.GetDouble(tap) == 60'001);
  }
}

TEST_CASE("random convolutions of every kind keep their values as sums over windows") {
  const compiler::PassOptions gpu{.sm = 90};
  std::set<compiler::ConvolutionKind> kinds;
  for (uint64_t seed = 0; seed < 90; ++seed) {
    const Computation before = CanonicalizeConvolutions(
        RecognizeConvolutionGradients(compiler::RandomConvolution(seed, Type::kF32), gpu), gpu);
    const Instruction* convolution = FindContraction(before);
    if (convolution == nullptr || convolution->opcode != Opcode::kConvolution) continue;
    CAPTURE(Print(before));
    kinds.insert(convolution->attr<compiler::ConvolutionAttr>().kind);
    std::vector<Tensor> arguments;
    for (const Value parameter : before.parameters) {
      Tensor& argument = arguments.emplace_back(before.shape(parameter));
      for (int64_t i = 0; i < argument.shape().Count(); ++i) argument.SetDouble(i, 1 + i * i % 13);
    }
    const Computation after = ChannelConvolutionsToReductions(before);
    Must(Verify(after));
    CHECK(bool{Must(Evaluate(after, arguments)) == Must(Evaluate(before, arguments))});
  }
  CHECK(kinds.size() == 3);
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
