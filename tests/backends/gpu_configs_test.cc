// The GPU's candidates. They are built wherever the toolkit is, and run where there is a GPU.
#include <catch2/catch.hpp>

#include "absl/strings/str_replace.h"
#include "tests/support/compiled.h"
#include "tests/support/status.h"

namespace hlofarm {
namespace {

using Ops = std::vector<LibraryOp>;

Artifact BuildWith(const std::string& text, const std::string& ending, double tolerance = 2e-2) {
  const auto pick = [&](const std::vector<CandidateName>& pins) {
    const auto found =
        std::ranges::find_if(pins, [&](const CandidateName& pin) { return pin.config.ends_with(ending); });
    return found == pins.end() ? pins[0] : *found;
  };
  Artifact artifact =
      Must(CompileInProcess(WholeModule(text), {.target = OnGpu() ? TestTarget() : "cuda:sm_90"}, pick));
  if (OnGpu()) CheckAgainstInterpreter(text, artifact, SeededArguments(artifact, 1), tolerance);
  return artifact;
}

MatmulStep ProductOf(const Artifact& artifact) {
  const auto& steps = artifact.routines.at(0).steps;
  return std::get<MatmulStep>(*std::ranges::find_if(
      steps, [](const ComputationStep& step) { return std::holds_alternative<MatmulStep>(step); }));
}

// `#` stands for the type, and `$` for the shape of the dot's result.
Ops EpilogueFor(const std::string& type, const std::string& tail) {
  const std::string text =
      absl::StrReplaceAll(Cat("a = #[32,16] parameter(0)  b = #[16,64] parameter(1)  v = #[64] parameter(2)  bias = $ "
                              "broadcast(v), dimensions={1}",
                              "  d = $ dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0} ", tail),
                          {{"$", type + "[32,64]"}, {"#", type}});
  Ops ops;
  for (const EpilogueOp& op : ProductOf(BuildWith(text, "epilogue")).tail) ops.push_back(op.op);
  return ops;
}

std::string Splat(const std::string& name, const char* number) {
  return Cat(" ", name, "1 = #[] constant(", number, ") ", name, " = $ broadcast(", name, "1), dimensions={} ");
}

std::string Gelu(const char* cubic) {
  return Cat(
      Splat("k", cubic), Splat("root", "0.797884583"), Splat("one", "1"), Splat("half", "0.5"),
      R"(x2 = $ multiply(x, x)  x3 = $ multiply(x2, x)  kx3 = $ multiply(k, x3)  u = $ add(x, kx3)  w = $ multiply(u, root)
                t = $ tanh(w)  p = $ add(t, one)  h = $ multiply(p, half)  y = $ multiply(x, h))");
}

TEST_CASE("cuBLASLt gets a bias, ReLU and GELU as its epilogue, and nothing else", "[toolkit]") {
  SkipWithoutToolkit();
  using enum LibraryOp;
  const std::string type = GENERATE("f32", "bf16");
  const std::string biased = "x = $ add(bias, d) ";
  CHECK(EpilogueFor(type, biased) == Ops{kAdd});
  CHECK(EpilogueFor(type, Cat(Splat("z", "0"), "y = $ maximum(d, z)")) == Ops{kRelu});
  CHECK(EpilogueFor(type, Cat(biased, Splat("z", "0"), "y = $ maximum(z, x)")) == Ops{kAdd, kRelu});
  CHECK(EpilogueFor(type, Cat(biased, Splat("z", "1"), "y = $ maximum(x, z)")) == Ops{kAdd});
  CHECK(EpilogueFor(type, biased + Gelu("0.044715")) == Ops{kAdd, kGelu});
  CHECK(EpilogueFor(type, biased + Gelu("0.09")) == Ops{kAdd});
  CHECK(EpilogueFor(type, Cat(biased, "y = $ multiply(x, d)")).empty());
}

TEST_CASE("a config names cuBLASLt's algorithm by its rank and its workspace", "[toolkit]") {
  SkipWithoutToolkit();
  const MatmulStep step = ProductOf(BuildWith(
      "a = f32[64,64] parameter(0)  d = f32[64,64] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
      "heuristic=15,workspace=32MiB"));
  CHECK(step.rank == 15);
  CHECK(step.workspace_bytes == 32 << 20);
}

TEST_CASE("only an f8 algorithm lets cuBLASLt have the f8 operands", "[toolkit]") {
  SkipWithoutToolkit();
  const auto product = [](const std::string& algorithm) {
    return ProductOf(BuildWith(Cat("a = f8e4m3fn[32,64] parameter(0)  b = f8e5m2[64,48] parameter(1)  d = f32[32,48] "
                                   "dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
                                   algorithm),
                               "f8"));
  };
  const MatmulStep step = product(", algorithm=dot_any_f8_any_f8_f32_fast_accum");
  CHECK(std::pair(step.lhs.type, step.rhs.type) == std::pair(Type::kF8E4M3FN, Type::kF8E5M2));
  CHECK(std::pair(step.lhs.column_stride, step.rhs.row_stride) == std::pair<int64_t, int64_t>(1, 1));
  CHECK(step.compute == MatmulCompute::kF32FastAccumulation);
  CHECK(product(", algorithm=dot_any_f8_any_f8_f32").compute == MatmulCompute::kF32);
  CHECK(product("").lhs.type == Type::kF32);
}

TEST_CASE("sums of 16-bit integers keep their constants", "[toolkit]") {
  SkipWithoutToolkit();
  const Artifact artifact =
      BuildWith(absl::StrReplaceAll(
                    Cat("x = $ parameter(0)  y = $ parameter(1)", Splat("k", "-3"), Splat("m", "2"),
                        "a = $ add(x, k)  b = $ maximum(a, m)  c = $ add(b, y)  d = $ add(c, m)  e = $ minimum(d, y)"),
                    {{"$", "s16[4096]"}, {"#", "s16"}}),
                "lanes=8", 0);
  CHECK(artifact.kernels.size() == 1);
}

TEST_CASE("a generated kernel has several sizes of block", "[toolkit]") {
  SkipWithoutToolkit();
  const std::string text =
      "x = f32[300,40] parameter(0)  z = f32[] constant(0)  r = f32[300] reduce(x, z), dimensions={1}, to_apply=sum";
  for (const int threads : {64, 256, 512})
    CHECK(std::get<GpuKernel>(BuildWith(text, Cat("block=", threads), 1e-5).kernels.at(0)).threads == threads);
}

}  // namespace
}  // namespace hlofarm
