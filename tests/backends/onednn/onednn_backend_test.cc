// Tests oneDNN's fusions in the real library.
#include <catch2/catch.hpp>

#include "backends/vendor_backends.h"
#include "runtime/calls/onednn/onednn_calls.h"
#include "tests/backends/library_checks.h"

namespace hlofarm::backends {
namespace {

TEST_CASE("each of oneDNN's post-ops agrees with the interpreter") {
  const auto [head, dims, last] =
      GENERATE(table<std::string, std::string, int>({{kSmallDot, "[24,40]", 1}, {kSmallConvolution, "[2,4,4,16]", 3}}));
  const std::string alone = last == 1 ? "M" : "V";
  for (const char* op : {"abs", "logistic", "sqrt", "tanh"}) {
    const artifact::Artifact artifact = CheckWithSpecials(Cat(head, "y = f32", dims, " ", op, "(d)"), "post-ops", 1e-4);
    CHECK_THAT(ConfigOf(artifact), Catch::StartsWith("post-ops:onednn_") && Catch::EndsWith(op));
    CHECK(Outline(artifact) == alone);
  }
  const std::string others[] = {
      Cat("o = f32", dims, " parameter(2)"),
      Cat("p = f32[", last == 1 ? 40 : 16, "] parameter(2)  o = f32", dims, " broadcast(p), dimensions={", last, "}"),
      Cat("p = f32[] parameter(2)  o = f32", dims, " broadcast(p), dimensions={}"),
      Cat("p = f32[] constant(3)  o = f32", dims, " broadcast(p), dimensions={}")};
  for (const char* op : {"add", "divide", "multiply", "subtract"}) {
    for (const std::string& other : others)
      CHECK(Outline(CheckWithSpecials(Cat(head, other, " y = f32", dims, " ", op, "(d, o)"), "post-ops", 1e-3)) ==
            alone);
  }
  for (const char* op : {"add", "multiply"})
    CHECK(Outline(CheckWithSpecials(Cat(head, "y = f32", dims, " ", op, "(d, d)"), "post-ops")) == alone);
}

TEST_CASE("oneDNN stops after four ops, at a second dot and at what it gets wrong, and takes no producer") {
  std::string chain = kSmallDot + "t0 = f32[24,40] tanh(d)";
  for (int i = 1; i < 5; ++i) {
    const artifact::Artifact artifact = CheckWithSpecials(chain, "post-ops");
    CHECK(CallsOf<runtime::OneDnnMatmul>(artifact).at(0).matmul.epilogue.size() == i);
    Append(chain, " t", i, " = f32[24,40] tanh(t", i - 1, ")");
  }
  CHECK(Outline(CheckWithSpecials(chain, "post-ops")) == "MK");
  CHECK(Outline(CheckWithSpecials(Cat(kSmallDot, "c = f32[16,40] parameter(2)  e = f32[24,40] dot(a, c)", kContracting,
                                      "y = f32[24,40] add(d, e)"),
                                  "post-ops")) == "MM");
  CHECK(Outline(CheckWithSpecials(
            Cat(kSmallDot, "y = f32[24,40] abs(d)  c = f32[40,8] parameter(2)  e = f32[24,8] dot(y, c)", kContracting),
            "post-ops")) == "M M");
  CHECK(Outline(CheckWithSpecials(Cat("a = f32[8,8] parameter(0)  t = f32[8,8] tanh(a)  d = f32[8,8] dot(t, a)",
                                      kContracting, "y = f32[8,8] abs(d)"),
                                  "post-ops")) == "KM");
  for (const char* epilogue : {"exponential(d)", "log(d)", "maximum(d, o)", "subtract(o, d)"}) {
    CHECK(ConfigOf(CheckWithSpecials(Cat(kSmallDot, "o = f32[24,40] parameter(2)  y = f32[24,40] ", epilogue),
                                     "post-ops", 1e-3)) == "sgemm");
  }
}

TEST_CASE("a bf16 dot is summed in f32 and converted once, as the job's target allows") {
  const std::string text =
      Cat("a = bf16[24,64] parameter(0)  b = bf16[64,40] parameter(1)  d = bf16[24,40] dot(a, b)", kContracting);
  const auto compile = [&](const std::string& target) {
    return Must(CompileInProcess(WholeModule(text), {.target = TargetNamed(target)}, ConfigStartingWith("post-ops")));
  };
  CHECK(Outline(compile("cpu:x86-64-v3")) == "KKMK");
  CHECK(Outline(compile("cpu:x86-64-v4")) == "M");
  CheckWithSpecials(text, "post-ops", 0x1p-8);
}

TEST_CASE("the post-ops of a convolution read their operands at the right places, whatever its window and groups") {
  const auto [groups, inputs, outputs] = GENERATE(
      table<int, int, int>({{1, 16, 32}, {1, 3, 16}, {1, 5, 48}, {16, 13, 2}, {4, 8, 8}, {2, 16, 16}, {32, 1, 1}}));
  const auto [size, padding] = GENERATE(table<int, int>({{1, 0}, {2, 1}, {3, 1}, {16, 1}, {16, 15}}));
  const int features = groups * outputs;
  const std::string result = Cat("f32[2,", 41 + 2 * padding - size, ",", features, "]");
  for (const std::string& other :
       {Cat("o = ", result, " parameter(2)"),
        Cat("p = f32[", features, "] parameter(2)  o = ", result, " broadcast(p), dimensions={2}")}) {
    const std::string text =
        Cat("x = f32[2,40,", groups * inputs, "] parameter(0)  w = f32[", size, ",", inputs, ",", features,
            "] parameter(1)  ", other, "  c = ", result, " convolution(x, w), window={size=", size, " pad=", padding,
            "_", padding, "}, dim_labels=b0f_0io->b0f, feature_group_count=", groups, "  a = ", result,
            " abs(c)  y = ", result, " add(a, o)");
    CAPTURE(text);
    const artifact::Artifact artifact =
        Must(CompileInProcess(WholeModule(text), {.target = TargetNamed("cpu")}, ConfigStartingWith("post-ops")));
    CheckAgainstInterpreter(text, artifact, SeededArguments(artifact, 1), 1e-4);
    CHECK_THAT(ConfigOf(artifact), Catch::StartsWith("post-ops:onednn_"));
  }
}

TEST_CASE("oneDNN fuses post-ops only if the request lets a fusion grow from a dot") {
  const auto last_config = [](uint32_t roots) {
    const options::CompileOptions options{.target = TargetNamed("cpu"), .fusion_roots = roots};
    return OneDnnBackend().ListConfigs(OnlyJob(kSmallDot + "y = f32[24,40] abs(d)", options).unit).back().name;
  };
  CHECK(last_config(options::kRootAnywhere) == "post-ops:onednn_dot_abs");
  CHECK(last_config(0) == "matmul");
}

}  // namespace
}  // namespace hlofarm::backends
