// Tests LLVM's CPU kernels for dots and convolutions under every tiling.
#include <catch2/catch.hpp>

#include "backends/llvm/llvm_backend.h"
#include "tests/support/compiled.h"
#include "tests/support/status.h"

namespace hlofarm::backends {
namespace {

void CheckEveryTiling(const std::string& text, const std::string& outline, double tolerance = 1e-4) {
  const std::string target = GENERATE("cpu", "cpu:x86-64");
  const std::vector<Config> configs = LlvmBackend().ListConfigs(OnlyJob(text, {.target = TargetNamed(target)}).unit);
  REQUIRE(configs[configs[0].name.ends_with("along-sums") ? 1 : 0].name.starts_with("tile="));
  // The plainest target only checks that nothing depends on the vector's width.
  for (const Config& config : std::span(configs).first(target == "cpu" ? configs.size() : 2)) {
    if (config.name.find("threads=") != std::string::npos) continue;
    CAPTURE(text, target, config.name);
    const artifact::Artifact artifact =
        Must(CompileInProcess(WholeModule(text), {.target = TargetNamed(target)},
                              [&](const auto&) { return autotune::CandidateName{"llvm", config.name}; }));
    if (config.name.starts_with("tile=")) CHECK(Outline(artifact) == outline);
    CheckAgainstInterpreter(text, artifact, SeededArguments(artifact, 1), tolerance);
  }
}

TEST_CASE("a matmul is right where no side is a multiple of a tile, a block or a panel") {
  CheckEveryTiling(R"(a = f32[71,803] parameter(0)  b = f32[803,101] parameter(1)  bias = f32[101] parameter(2)
      d = f32[71,101] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      biases = f32[71,101] broadcast(bias), dimensions={1}  s = f32[71,101] add(d, biases)  y = f32[71,101] tanh(s))",
                   "K");
}

TEST_CASE("a matmul reads both operands transposed, and narrow ones") {
  CheckEveryTiling(R"(a = bf16[803,19] parameter(0)  b = bf16[170,803] parameter(1)
      d = bf16[19,170] dot(a, b), lhs_contracting_dims={0}, rhs_contracting_dims={1})",
                   "KK", 0x1p-7);
}

TEST_CASE("a matmul of f64 has a batch, and writes its result transposed") {
  CheckEveryTiling(R"(a = f64[9,3,20] parameter(0)  b = f64[3,20,5] parameter(1)
      d = f64[3,9,5] dot(a, b), lhs_batch_dims={1}, rhs_batch_dims={0}, lhs_contracting_dims={2}, rhs_contracting_dims={1}
      t = f64[5,3,9] transpose(d), dimensions={2,0,1})",
                   "K", 1e-13);
}

TEST_CASE("a matrix-vector multiplication is right") {
  CheckEveryTiling(
      "a = f32[50,33] parameter(0)  b = f32[33] parameter(1)  d = f32[50] dot(a, b), lhs_contracting_dims={1}, "
      "rhs_contracting_dims={0}  y = f32[50] abs(d)",
      "K");
}

TEST_CASE("a column-major matrix times a vector has its lanes along the result") {
  CheckEveryTiling(R"(a = f32[33,50] parameter(0)  b = f32[33] parameter(1)
      d = f32[50] dot(a, b), lhs_contracting_dims={0}, rhs_contracting_dims={0}  y = f32[50] abs(d))",
                   "K");
}

TEST_CASE("a convolution is a matmul of its windows, with strides, dilation and padding") {
  CheckEveryTiling(R"(x = f32[2,9,8,150] parameter(0)  w = f32[3,2,150,21] parameter(1)
      c = f32[2,5,7,21] convolution(x, w), window={size=3x2 stride=2x1 pad=1_1x0_1 rhs_dilate=1x2}, dim_labels=b01f_01io->b01f
      z = f32[] constant(0)  zs = f32[2,5,7,21] broadcast(z), dimensions={}  y = f32[2,5,7,21] maximum(c, zs))",
                   "K");
}

TEST_CASE("a filter's gradient reads its windows in place") {
  const std::string text = R"(x = f32[3,41,38,10] parameter(0)  dy = f32[3,21,19,21] parameter(1)
      dw = f32[10,3,2,21] convolution(x, dy), window={size=21x19 pad=1_1x0_0 rhs_dilate=2x2}, dim_labels=f01b_i01o->b01f)";
  CheckEveryTiling(text, "KKK");
}

TEST_CASE("a convolution with few features lists its terms") {
  CheckEveryTiling(R"(x = f32[2,19,18,3] parameter(0)  w = f32[5,4,3,21] parameter(1)
      c = f32[2,10,7,21] convolution(x, w), window={size=5x4 stride=2x2 pad=2_2x0_1 rhs_dilate=1x2}, dim_labels=b01f_01io->b01f)",
                   "KK");
}

TEST_CASE("a convolution that lists its terms copies no input that needs no padding") {
  CheckEveryTiling(R"(x = f32[2,9,8,3] parameter(0)  w = f32[3,3,3,16] parameter(1)
      c = f32[2,7,6,16] convolution(x, w), window={size=3x3}, dim_labels=b01f_01io->b01f)",
                   "K");
}

TEST_CASE("a matmul of s8 takes its terms in pairs") {
  CheckEveryTiling(R"(a = s8[21,1700] parameter(0)  b = s8[1700,45] parameter(1)
      d = s32[21,45] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}  y = s32[21,45] negate(d))",
                   "KK", 0);
}

TEST_CASE("an epilogue that reduces rows stays a kernel of its own") {
  CheckEveryTiling(
      R"(a = f32[8,16] parameter(0)  b = f32[16,32] parameter(1)  d = f32[8,32] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      z = f32[] constant(0)  r = f32[8] reduce(d, z), dimensions={1}, to_apply=sum)",
      "KK");
}

}  // namespace
}  // namespace hlofarm::backends
