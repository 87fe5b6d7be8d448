#include "compiler/fusion/fusion.h"

#include "compiler/cost/cost_model.h"
#include "compiler/ir/verifier.h"
#include "tests/compiler/structure.h"

namespace hlofarm::compiler {
namespace {

Computation Fused(std::string_view text) {
  Computation fused = Fuse(Must(ReadWithOpaqueCalls(text)).entry, CostModel(options::DeviceKind::kCpu));
  Must(VerifyFused(fused));
  return fused;
}

const Computation& LastCallee(const Computation& fused) {
  const auto call =
      std::ranges::find(fused.instructions.rbegin(), fused.instructions.rend(), Opcode::kCall, &Instruction::opcode);
  REQUIRE(call != fused.instructions.rend());
  return *call->bodies[0];
}

const std::string kMatrix = "x = f32[64,64] parameter(0)  ";

TEST_CASE("a chain of element-wise ops becomes one kernel, which may overwrite its operand") {
  const Computation fused =
      Fused(kMatrix + "t = f32[64,64] tanh(x)  n = f32[64,64] negate(t)  y = f32[64,64] add(n, x)");
  CHECK(StructureOf(fused) == "[tanh negate add]");
  CHECK(OverwritesOf(LastCallee(fused)) == Overwrites{.operands = {0}, .results = {0}});
}

TEST_CASE("a kernel that reads an operand out of order may not overwrite it") {
  const Computation fused = Fused(kMatrix + "t = f32[64,64] transpose(x), dimensions={1,0}  y = f32[64,64] add(t, x)");
  CHECK(StructureOf(fused) == "[transpose add]");
  CHECK(OverwritesOf(LastCallee(fused)).operands.empty());
}

TEST_CASE("a large reduction of columns is not read through a transpose") {
  const auto structure = [](std::string_view length) {
    return StructureOf(Fused(Cat("HloModule m ", kSumBody, "ENTRY e { x = f32[", length, R"(,64,64] parameter(0)
        zero = f32[] constant(0)  s = f32[64,64] reduce(x, zero), dimensions={0}, to_apply=sum
        ROOT t = f32[64,64] transpose(s), dimensions={1,0} })")));
  };
  CHECK(structure("20") == "[reduce transpose]");
  CHECK(structure("100") == "[reduce] [transpose]");
}

TEST_CASE("a value that is also needed in memory becomes a further result of its reader's kernel") {
  const Computation fused =
      Fused(kMatrix + "t = f32[64,64] tanh(x)  n = f32[64,64] negate(t)  r = (f32[64,64], f32[64,64]) tuple(t, n)");
  CHECK(StructureOf(fused) == "[tanh negate]");
  CHECK(LastCallee(fused).results.size() == 2);
}

TEST_CASE("a broadcast is cloned into each reader, and a costly op behind it is computed once") {
  CHECK(StructureOf(Fused(Cat(kMatrix, R"(v = f32[64] parameter(1)  e = f32[64] exponential(v)
      b = f32[64,64] broadcast(e), dimensions={1}  s = f32[64,64] add(x, b)  d = f32[64,64] dot(s, x))",
                              kMatmulDims, "y = f32[64,64] multiply(d, b)"))) ==
        "[exponential] [broadcast add] [dot] [broadcast multiply]");
}

TEST_CASE("a normalisation of rows is one row kernel, and one of columns is two kernels") {
  const auto normalised = [](int reduced) {
    return Fused(Cat(kSumBody, "ENTRY e { ", kMatrix, "z = f32[] constant(0)  s = f32[64] reduce(x, z), dimensions={",
                     reduced, "}, to_apply=sum  b = f32[64,64] broadcast(s), dimensions={", 1 - reduced,
                     "}  y = f32[64,64] divide(x, b) }"));
  };
  const Computation rows = normalised(1);
  CHECK(StructureOf(rows) == "[reduce broadcast divide]");
  CHECK(ShapeOfKernel(LastCallee(rows)).rows == 64);
  CHECK(StructureOf(normalised(0)) == "[reduce] [broadcast divide]");
}

TEST_CASE("a dot takes in the views that strides can express, and no others") {
  CHECK(StructureOf(Fused(Cat(kMatrix, "t = f32[64,64] transpose(x), dimensions={1,0}  d = f32[64,64] dot(t, x)",
                              kMatmulDims, "y = f32[64,64] transpose(d), dimensions={1,0}"))) ==
        "[transpose dot transpose]");
  CHECK(StructureOf(Fused(Cat(kMatrix, "r = f32[64,64] reverse(x), dimensions={0}  d = f32[64,64] dot(r, x)",
                              kMatmulDims))) == "[reverse] [dot]");
}

TEST_CASE("a reshape between calls costs nothing") {
  CHECK(StructureOf(Fused(Cat(kMatrix, "d = f32[64,64] dot(x, x)", kMatmulDims, "y = f32[4096] reshape(d)"))) ==
        "[dot]");
}

TEST_CASE("an update works in place, after a kernel of its own has read the old elements") {
  const Computation fused =
      Fused(R"(x = f32[64] parameter(0)  i = s32[] parameter(1)  s = f32[8] slice(x), slice={[0:8]}
      n = f32[8] negate(s)  y = f32[64] dynamic-update-slice(x, n, i))");
  CHECK(StructureOf(fused) == "[slice] [negate dynamic-update-slice]");
  CHECK(OverwritesOf(LastCallee(fused)).in_place == 1);
}

TEST_CASE("a very long chain is cut into kernels of bounded size") {
  std::string text = "v0 = f32[64] parameter(0)";
  for (int i = 1; i <= 1000; ++i) Append(text, "  v", i, " = f32[64] negate(v", i - 1, ")");
  int64_t ops = 0;
  for (const Instruction& call : Fused(text).instructions) {
    if (call.opcode != Opcode::kCall) continue;
    CHECK(call.bodies[0]->size() <= 200);
    ops += call.bodies[0]->size() - 1;
  }
  CHECK(ops == 1000);
}

std::string CountsToTen(std::string_view in_condition) {
  return Cat("more { i = s32[] parameter(0)  n = s32[] constant(10)  ", in_condition,
             "ROOT p = pred[] compare(i, n), direction=LT }",
             "step { i = s32[] parameter(0)  one = s32[] constant(1)  ROOT j = s32[] add(i, one) }",
             "ENTRY e { z = s32[] constant(0)  w = s32[] while(z), condition=more, body=step }");
}

TEST_CASE("a counted loop gets its trip count in place of its condition, unless that has effects") {
  const Computation counted = Fused(CountsToTen(""));
  CHECK(StructureOf(counted) == "while{}{[add]}");
  CHECK(counted[counted.results[0]].index() == 10);
  CHECK(StructureOf(Fused(CountsToTen(Cat("e = () custom-call(i)", Effect("a"))))) == "while{[a] [compare]}{[add]}");
}

TEST_CASE("an opaque call is never fused, and has a parameter for each operand") {
  const Computation fused = Fused(kMatrix + R"(t = f32[64,64] tanh(x)
      c = f32[64,64] custom-call(t, t), custom_call_target="a"  y = f32[64,64] add(c, t))");
  CHECK(StructureOf(fused) == "[tanh] [a] [add]");
  const Computation& callee = *fused[2].bodies[0];
  CHECK(FindOpaqueCall(callee) != nullptr);
  CHECK(callee.parameters.size() == 2);
  CHECK(OverwritesOf(callee) == Overwrites{});
}

TEST_CASE("the verifier accepts a call that wraps fused calls, and checks those too") {
  Computation inner =
      Fused(Cat(kMatrix, "d = f32[64,64] dot(x, x)", kMatmulDims, "r = f32[4096] reshape(d)  y = f32[4096] tanh(r)"));
  Computation outer = Fused("x = f32[4096] parameter(0)  y = f32[4096] tanh(x)");
  outer.instructions.back().bodies = {MakeBody(inner)};
  CHECK(VerifyFused(outer).ok());
  inner.instructions.back().operands.clear();
  outer.instructions.back().bodies = {MakeBody(inner)};
  CHECK_FALSE(VerifyFused(outer).ok());
}

TEST_CASE("the verifier finds what only faulty fusion could make") {
  using Catch::Contains;
  Computation fused = Fused("x = f32[8] parameter(0)  n = f32[4] parameter(1)  y = f32[8] negate(x)");
  Instruction& call = fused.instructions.back();
  SECTION("an op outside every call") {
    call.opcode = Opcode::kNegate;
    CHECK_THAT(ErrorOf(VerifyFused(fused)), Contains("a negate is outside every call"));
  }
  SECTION("an operand of another size") {
    call.operands = {1};
    CHECK_THAT(ErrorOf(VerifyFused(fused)), Contains("the operands should have the elements of f32[8]"));
  }
  SECTION("a composite op in a call") {
    call.bodies = {MakeBody(Parse("x = f32[8] parameter(0)  y = f32[8] digamma(x)"))};
    CHECK_THAT(ErrorOf(VerifyFused(fused)), Contains("a fused call holds a digamma"));
  }
  SECTION("an opaque call among other ops") {
    const char* text =
        R"(x = f32[8] parameter(0)  c = f32[8] custom-call(x), custom_call_target="a"  y = f32[8] abs(c))";
    call.bodies = {MakeBody(Must(ReadWithOpaqueCalls(text)).entry)};
    CHECK_THAT(ErrorOf(VerifyFused(fused)), Contains("fused with other ops"));
  }
}

}  // namespace
}  // namespace hlofarm::compiler
