// Tests LLVM's GPU kernels. They are built wherever the toolkit is, and run if there is a GPU.
#include <catch2/catch.hpp>

#include "absl/strings/str_replace.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/passes/passes.h"
#include "tests/backends/library_checks.h"
#include "tests/support/programs.h"

namespace hlofarm::backends {
namespace {

TEST_CASE("sums of 16-bit integers keep their constants", "[toolkit]") {
  SkipWithoutToolkit();
  const std::string text = absl::StrReplaceAll(R"(x = $ parameter(0)  y = $ parameter(1)
      k1 = s16[] constant(-3)  k = $ broadcast(k1), dimensions={}  m1 = s16[] constant(2)  m = $ broadcast(m1), dimensions={}
      a = $ add(x, k)  b = $ maximum(a, m)  c = $ add(b, y)  d = $ add(c, m)  e = $ minimum(d, y))",
                                               {{"$", "s16[4096]"}});
  CHECK(BuildForGpu(text, 0, ConfigContaining("lanes=8")).kernels.size() == 1);
}

TEST_CASE("a generated kernel has configs for several block sizes", "[toolkit]") {
  SkipWithoutToolkit();
  const std::string text =
      "x = f32[300,40] parameter(0)  z = f32[] constant(0)  r = f32[300] reduce(x, z), dimensions={1}, to_apply=sum";
  for (const int threads : {64, 256, 512})
    CHECK(std::get<artifact::GpuKernel>(BuildForGpu(text, 1e-5, ConfigContaining(Cat("block=", threads))).kernels.at(0))
              .threads == threads);
}

TEST_CASE("a kernel has its f64 math inline", "[toolkit]") {
  SkipWithoutToolkit();
  const artifact::Artifact artifact = BuildForGpu(
      absl::StrReplaceAll(R"(x = $ parameter(0)  a = $ sinh(x)  b = $ sine(x)  c = $ atan2(a, b)  d = $ log-plus-one(x)
          e = $ add(c, d))",
                          {{"$", "f64[40000]"}}),
      1e-14);
  CHECK(std::get<artifact::GpuKernel>(artifact.kernels.at(0)).cubin.find(".text.__nv_") == std::string::npos);
}

TEST_CASE("a softmax of tiny rows is one kernel on a GPU", "[toolkit]") {
  SkipWithoutToolkit();
  const auto [type, length, tolerance] = GENERATE(
      table<std::string, int, double>({{"f32", 4, 1e-6}, {"f32", 3, 1e-6}, {"bf16", 2, 2e-2}, {"f64", 4, 1e-14}}));
  const std::string text = absl::StrReplaceAll(
      R"(HloModule softmax  plus { a = #[] parameter(0)  b = #[] parameter(1)  ROOT c = #[] add(a, b) }
      most { a = #[] parameter(0)  b = #[] parameter(1)  ROOT c = #[] maximum(a, b) }
      ENTRY main { x = $ parameter(0)  low = #[] constant(-inf)  zero = #[] constant(0)
        m = #[140001] reduce(x, low), dimensions={1}, to_apply=most  ms = $ broadcast(m), dimensions={0}
        d = $ subtract(x, ms)  e = $ exponential(d)  s = #[140001] reduce(e, zero), dimensions={1}, to_apply=plus
        ss = $ broadcast(s), dimensions={0}  ROOT y = $ divide(e, ss) })",
      {{"$", Cat(type, "[140001,", length, "]")}, {"#", type}});
  CAPTURE(type, length);
  CHECK(Outline(BuildForGpu(text, tolerance)) == "K");
}

TEST_CASE("a GPU's threads take the elements of a few long columns in turn", "[toolkit]") {
  SkipWithoutToolkit();
  const std::string text = R"(HloModule columns
      plus { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = s32[] add(a, b) }
      ENTRY main { x = s32[2,70001,3] parameter(0)  start = s32[] constant(5)
        ROOT r = s32[2,3] reduce(x, start), dimensions={1}, to_apply=plus })";
  const std::vector<Tensor> arguments = SeededArguments(BuildForGpu(text, 0), 1);
  const Computation split = compiler::SplitReductions(Parse(text), {.massively_parallel = true});
  CHECK(std::ranges::find(split.instructions, Opcode::kReduce, &Instruction::opcode)->shape.dims.back() == 32 * 3);
  CHECK(bool{Must(Evaluate(split, arguments)) == Must(Evaluate(Parse(text), arguments))});
}

}  // namespace
}  // namespace hlofarm::backends
