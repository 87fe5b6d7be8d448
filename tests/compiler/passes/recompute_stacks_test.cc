#include "compiler/passes/loops/recompute_stacks.h"

#include "absl/strings/str_replace.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/verifier.h"
#include "compiler/passes/passes.h"
#include "tests/support/programs.h"

namespace hlofarm::compiler {
namespace {

// The forward loop stacks g and its tanh, and the backward loop reads both.
Computation Scan(int rows) {
  const std::string text = absl::StrReplaceAll(
      R"(HloModule test
    more { $state  n = s32[] constant(2)  ROOT c = pred[] compare(i, n), direction=LT }
    forward { $state  $next  g = $X dot(x, w), $matmul  t = $X tanh(g)  h = $X multiply(g, t)  y = $X dot(h, w), $matmul
      g1 = $L reshape(g)  more_gs = $A dynamic-update-slice(gs, g1, i, origin, origin)
      t1 = $L reshape(t)  more_ts = $A dynamic-update-slice(ts, t1, i, origin, origin)
      ROOT r = $T tuple(next, y, w, more_gs, more_ts) }
    backward { $state  $next  j = s32[] subtract(one, i)
      g1 = $L dynamic-slice(gs, j, origin, origin), dynamic_slice_sizes={1,$rows,2}  g = $X reshape(g1)
      t1 = $L dynamic-slice(ts, j, origin, origin), dynamic_slice_sizes={1,$rows,2}  t = $X reshape(t1)
      d = $X dot(x, w), $matmul  a = $X multiply(d, t)  b = $X add(a, g)  y = $X dot(b, w), $matmul
      ROOT r = $T tuple(next, y, w, gs, ts) }
    ENTRY main { w = f32[2,2] constant({{0.5, -0.25}, {0.125, 1}})  row = $X iota(), iota_dimension=0  x = $X sine(row)
      start = s32[] constant(0)  nought = f32[] constant(0)  empty = $A broadcast(nought), dimensions={}
      first = $T tuple(start, x, w, empty, empty)  ahead = $T while(first), condition=more, body=forward
      y = $X get-tuple-element(ahead), index=1  gs = $A get-tuple-element(ahead), index=3
      ts = $A get-tuple-element(ahead), index=4  second = $T tuple(start, y, w, gs, ts)
      back = $T while(second), condition=more, body=backward  ROOT d_x = $X get-tuple-element(back), index=1 })",
      {{"$state", R"(state = $T parameter(0)  i = s32[] get-tuple-element(state), index=0
                     x = $X get-tuple-element(state), index=1  w = f32[2,2] get-tuple-element(state), index=2
                     gs = $A get-tuple-element(state), index=3  ts = $A get-tuple-element(state), index=4)"},
       {"$next", "origin = s32[] constant(0)  one = s32[] constant(1)  next = s32[] add(i, one)"},
       {"$matmul", "lhs_contracting_dims={1}, rhs_contracting_dims={0}"}});
  const std::string typed = absl::StrReplaceAll(text, {{"$T", "(s32[], $X, f32[2,2], $A, $A)"}});
  const std::string shaped =
      absl::StrReplaceAll(typed, {{"$X", "f32[$rows,2]"}, {"$L", "f32[1,$rows,2]"}, {"$A", "f32[2,$rows,2]"}});
  return Simplify(Parse(absl::StrReplaceAll(shaped, {{"$rows", Cat(rows)}})));
}

int64_t StacksOf(const Computation& computation) {
  const Instruction& loop = *std::ranges::find(computation.instructions, Opcode::kWhile, &Instruction::opcode);
  return loop.bodies[1]->Count(Opcode::kDynamicUpdateSlice);
}

TEST_CASE("a scan's backward loop recomputes an activation from a large stack that it keeps anyway") {
  const Computation program = Scan(1 << 16);
  const Computation result = RecomputeStackedValues(program);
  Must(Verify(result));
  CHECK(StacksOf(result) == 1);
  CHECK((Must(Evaluate(result, {})) == Must(Evaluate(program, {}))));
  CHECK(StacksOf(RecomputeStackedValues(Scan(100))) == 2);
}

}  // namespace
}  // namespace hlofarm::compiler
