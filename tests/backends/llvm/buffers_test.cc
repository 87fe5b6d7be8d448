// Tests which values are updated in place, and where a copy keeps that safe.
#include <catch2/catch.hpp>

#include "compiler/fusion/loops/loop_program.h"
#include "tests/support/compiled.h"

namespace hlofarm::backends {
namespace {

// Returns a loop of fifteen iterations over (counter, a, b). `body` defines the next `a` and `b` as `c` and `d`.
std::string Loop(std::string_view body) {
  const char* state = "(s32[], f32[8,32], f32[8,32])";
  return Cat("HloModule m  cond { s = ", state, " parameter(0)", R"(
      i = s32[] get-tuple-element(s), index=0  n = s32[] constant(15)  ROOT more = pred[] compare(i, n), direction=LT }
      body { s = )",
             state, R"( parameter(0)  i = s32[] get-tuple-element(s), index=0
      a = f32[8,32] get-tuple-element(s), index=1  b = f32[8,32] get-tuple-element(s), index=2
      zero = s32[] constant(0)  one = s32[] constant(1)  j = s32[] add(i, one)
      )",
             body, "  ROOT next = ", state, R"( tuple(j, c, d) }
      ENTRY e { x = f32[8,32] parameter(0)  y = f32[8,32] parameter(1)  zero = s32[] constant(0)
      first = )",
             state, " tuple(zero, x, y)  ROOT last = ", state, " while(first), condition=cond, body=body }");
}

// Checks the loop's results, and outlines the steps that its one kernel takes on each iteration.
std::string BodyOf(const std::string& loop) {
  CompileAndCheck(loop);
  const compiler::LoopProgram program =
      compiler::LinkWholeLoop(OnlyJob(loop, {.target = TestTarget()}).unit.computation, TestTarget().device());
  const std::string outline =
      Outline({.computations = {program.pieces.size(), {.steps = {artifact::LaunchStep{}}}}, .steps = program.steps});
  const size_t start = outline.find("15(");
  REQUIRE(start != std::string::npos);
  return outline.substr(start + 3, outline.find(')') - start - 3);
}

TEST_CASE("each iteration of a scan touches only its slice") {
  CHECK(BodyOf(Loop(R"(row = f32[1,32] dynamic-slice(b, i, zero), dynamic_slice_sizes={1,32}
      bent = f32[1,32] tanh(row)  c = f32[8,32] dynamic-update-slice(a, bent, i, zero)  d = f32[8,32] copy(b))")) ==
        "K K");
}

TEST_CASE("an update from the buffer's own slice reads first, and copies nothing") {
  CHECK_THAT(BodyOf(Loop(R"(part = f32[4,32] dynamic-slice(a, i, zero), dynamic_slice_sizes={4,32}
      c = f32[8,32] dynamic-update-slice(a, part, j, zero)  d = f32[8,32] copy(b))")),
             !Catch::Contains("c"));
}

TEST_CASE("state that is read after it is replaced is still right") {
  CHECK(BodyOf(Loop("c = f32[8,32] negate(a)  d = f32[8,32] reverse(a), dimensions={1}")) == "K K K");
  CHECK_THAT(BodyOf(Loop("c = f32[8,32] copy(b)  d = f32[8,32] copy(a)")), Catch::Contains("c c c"));
  CHECK_THAT(BodyOf(Loop("c = f32[8,32] reverse(a), dimensions={0}  d = f32[8,32] add(a, b)")), Catch::Contains("c"));
}

TEST_CASE("an argument is updated in place only if it is donated") {
  const auto update = [](std::string_view header) {
    return CompileAndCheck(Cat("HloModule m", header, R"(
        ENTRY e { x = f32[64,8] parameter(0)  u = f32[2,8] parameter(1)  i = s32[] parameter(2)
        ROOT y = f32[64,8] dynamic-update-slice(x, u, i, i) })"));
  };
  const artifact::Artifact kept = update("");
  const artifact::Artifact donated = update(", input_output_alias={ {}: (0, {}, may-alias) }");
  CHECK(Outline(kept) == "c K");
  CHECK(Outline(donated) == "K");
  CHECK(donated.PeakBytes() == kept.PeakBytes() - 64 * 8 * 4);
}

TEST_CASE("a conditional updates its operand in place") {
  CHECK(Outline(CompileAndCheck(R"(HloModule m
      keep { ROOT x = f32[64] parameter(0) }
      change { x = f32[64] parameter(0)  u = f32[2] constant({1, 2})  i = s32[] constant(7)
               ROOT y = f32[64] dynamic-update-slice(x, u, i) }
      ENTRY e { a = f32[64] parameter(0)  i = s32[] parameter(1)  x = f32[64] negate(a)
                ROOT y = f32[64] conditional(i, x, x), branch_computations={keep, change} })")) == "K [][K]");
}

TEST_CASE("a step that frees memory runs before the next one that takes more") {
  std::string text = "x = f32[128,128] parameter(0)  zero = f32[] constant(0)\n";
  for (int branch = 0; branch < 8; ++branch) {
    Append(text, "w", branch, " = f32[128,512] parameter(", branch + 1, ")  d", branch, " = f32[128,512] dot(x, w",
           branch, "), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n");
  }
  std::string shapes;
  std::string names;
  for (int branch = 0; branch < 8; ++branch) {
    Append(text, "s", branch, " = f32[128] reduce(d", branch, ", zero), dimensions={1}, to_apply=sum  m", branch,
           " = f32[512] reduce(d", branch, ", zero), dimensions={0}, to_apply=largest\n");
    Append(shapes, branch == 0 ? "" : ", ", "f32[128], f32[512]");
    Append(names, branch == 0 ? "" : ", ", "s", branch, ", m", branch);
  }
  const artifact::Artifact artifact = CompileAndCheck(Cat(text, "t = (", shapes, ") tuple(", names, ")"), 1e-3);
  CHECK(artifact.scratch_bytes -
            artifact.computations[std::get<artifact::CallStep>(artifact.steps[0].action).computation].scratch_bytes ==
        128 * 512 * 4);
}

}  // namespace
}  // namespace hlofarm::backends
