// Which back end runs, what each config gives, and what targets there are.
#include "backends/backend.h"

#include <catch2/catch.hpp>

#include "tests/support/compile.h"
#include "tests/support/compiled.h"
#include "tests/support/programs.h"

#if __has_feature(address_sanitizer)
#include <sanitizer/lsan_interface.h>
#endif

namespace hlofarm {
namespace {

std::string Dot(std::string_view type) {
  return Cat("a = ", type, "[33,40] parameter(0)  b = ", type, "[40,24] parameter(1)  d = ", type,
             "[33,24] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}");
}

constexpr char kConvolution[] = R"(x = f32[2,9,9,16] parameter(0)  w = f32[3,3,8,32] parameter(1)
    c = f32[2,5,5,32] convolution(x, w), window={size=3x3 stride=2x2 pad=1_1x1_1}, dim_labels=b01f_01io->b01f, feature_group_count=2)";

TEST_CASE("the library runs dots and convolutions of floats, unless another back end is preferred") {
  const auto [text, tolerance] = GENERATE(
      table<std::string, double>({{Dot("f32"), 2e-5}, {Dot("bf16"), 1e-2}, {Dot("f16"), 2e-3}, {kConvolution, 2e-5}}));
  CAPTURE(text);
  const Artifact usual = CompileAndCheck(text, tolerance);
  const std::string library = OnGpu() && text == kConvolution ? "cudnn" : LibraryBackend();
  CHECK(usual.routines.at(0).choice.winner.backend == library);
  CHECK(std::ranges::count(usual.routines[0].refusals, library, &Refusal::backend) == 0);
  CHECK_THAT(Outline(usual), Catch::Matches(".*[MVG].*"));
  const Artifact generated = CompileAndCheck(text, tolerance, "llvm");
  CHECK(generated.routines.at(0).choice.winner.backend == "llvm");
  CHECK_THAT(Outline(generated), Catch::Matches("K+"));
}

TEST_CASE("a library that refuses says why, and generated code runs") {
  const Routine routine = CompileAndCheck(Dot("s32"), 0, LibraryBackend()).routines.at(0);
  CHECK(routine.choice.winner.backend == "llvm");
  CHECK(routine.ops == std::vector<std::string>{"dot"});
  REQUIRE(routine.refusals.size() >= 2);
  CHECK(routine.refusals[0].backend == LibraryBackend());
  CHECK_THAT(routine.refusals[0].reason, Catch::Contains("s32"));
}

TEST_CASE("a back end's default is the first config that it lists") {
  const Subject dot = OnlyJob(Dot("f32"), {.target = "cpu:x86-64-v3"}).subject();
  CHECK(LlvmBackend().DefaultConfig(dot).name == "tile=4x3,block=256,depth=768");
  CHECK(OneDnnBackend().DefaultConfig(dot).name == "sgemm");
  CHECK(OneDnnBackend().ListConfigs(dot).at(1).name == "matmul");
  CHECK_FALSE(CublasLtBackend().Considers(dot));
  CHECK(LlvmBackend().DefaultConfig(OnlyJob(Dot("s32"), {.target = "cpu:x86-64-v3"}).subject()).name == "lanes=8");
}

TEST_CASE("a GPU target needs the toolkit but no GPU, and uses TF32 only at default precision", "[toolkit]") {
  SkipWithoutToolkit();
  const auto compute = [](const CompileOptions& options) {
    const Artifact artifact = Must(CompileInProcess(AsModule(Dot("f32") + "  y = f32[33,24] sine(d)"), options));
    CHECK(std::get<GpuKernel>(artifact.kernels.at(0)).cubin.starts_with("\177ELF"));
    return std::get<MatmulStep>(artifact.routines.at(0).steps.at(0)).compute;
  };
  CHECK(compute({.target = "cuda:sm_90"}) == MatmulCompute::kTF32);
  CHECK(compute({.target = "cuda:sm_90", .highest_matmul_precision = true}) == MatmulCompute::kF32);
  CHECK(compute({.target = "cuda:sm_75"}) == MatmulCompute::kF32);
#if __has_feature(address_sanitizer)
  // nvJitLink 13.0 itself leaks with each kernel for this architecture.
  const __lsan::ScopedDisabler leaks_allowed;
#endif
  CHECK(compute({.target = "cuda:sm_120"}) == MatmulCompute::kTF32);
}

TEST_CASE("a named CPU fixes the features, and an unknown target is refused") {
  CHECK(Must(ResolveTarget("cpu:x86-64")) == "cpu:x86-64:");
  CHECK_THAT(Must(ResolveTarget("cpu:x86-64-v3")), Catch::Contains("avx2") && !Catch::Contains("avx512"));
  CHECK_THAT(ErrorOf(ResolveTarget("cpu:abacus")), Catch::Contains("abacus"));
  CHECK_THAT(ErrorOf(ResolveTarget("cuda:sm_11")), Catch::Contains("sm_90"));
  CHECK_THAT(ErrorOf(ResolveTarget("tpu")), Catch::Contains("cuda:sm_NN"));
}

TEST_CASE("random programs agree with the interpreter") {
  // The plainest x86-64 has other vector widths, and calls the C library where it lacks an instruction.
  const std::vector<CompileOptions> variants{
      {.target = TestTarget()},
      {.target = TestTarget(), .prefer = "llvm"},
      {.target = OnGpu() ? TestTarget() : "cpu:x86-64", .highest_matmul_precision = true}};
  for (uint64_t seed = 0; seed < 240; ++seed) {
    CAPTURE(seed);
    CHECK(std::string(CheckRandomProgram(seed, variants[seed % variants.size()]).message()).empty());
  }
}

TEST_CASE("random programs agree with the interpreter under any config") {
  for (uint64_t seed = 1000; seed < 1150; ++seed) {
    CAPTURE(seed);
    const std::string target = OnGpu() || seed % 3 != 0 ? TestTarget() : "cpu:x86-64";
    CHECK(std::string(CheckRandomProgram(seed, {.target = target}, /*any_config=*/true).message()).empty());
  }
}

TEST_CASE("tuning rejects no candidate of a random program") {
  for (uint64_t seed = 2000; seed < 2060; ++seed) {
    CAPTURE(seed);
    CHECK(std::string(CheckRandomProgram(seed, {.target = TestTarget(), .tuning = {Effort::kFast}}).message()).empty());
  }
}

}  // namespace
}  // namespace hlofarm
