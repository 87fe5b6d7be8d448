#include "compiler/passes/loops/loop_passes.h"

#include "compiler/fusion/loops/fused_loop.h"
#include "compiler/fusion/loops/tile_copier.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/loop_rewrite.h"
#include "compiler/ir/verifier.h"
#include "tests/compiler/structure.h"
#include "tests/support/loop_text.h"
#include "tests/support/random_program.h"

namespace hlofarm::compiler {
namespace {

Computation After(Computation (*pass)(const Computation&), const LoopText& loop) {
  Computation result = pass(Simplify(Must(ReadWithOpaqueCalls(loop.Module())).entry));
  Must(Verify(result));
  return result;
}

std::string Hoisted(const LoopText& loop) { return StructureOf(After(HoistLoopInvariants, loop)); }

size_t SlotsOf(const Computation& computation) {
  return std::ranges::find(computation.instructions, Opcode::kWhile, &Instruction::opcode)->operands.size();
}

TEST_CASE("what does not change is computed before the loop, for its condition too") {
  const LoopText loop{
      .state = {{"x", "f32[8]"}, {"w", "f32[900,8]"}, {"n", "s32[]"}},
      .body = R"(e = f32[900,8] exponential(w)  s = f32[8] reduce(e, nought), dimensions={0}, to_apply=sum
                          next_x = f32[8] multiply(x, s))",
      .condition = "a = s32[] abs(n)  more = pred[] compare(i, a), direction=LT"};
  CHECK(Hoisted(loop) == "abs exponential reduce while{compare}{multiply add}");
  CHECK(SlotsOf(After(HoistLoopInvariants, loop)) == 4);
}

TEST_CASE("an invariant leaves nested loops, but a loop leaves only one that is sure to run") {
  const LoopText inner{.state = {{"y", "f32[8]"}, {"w", "f32[8]"}},
                       .body = "e = f32[8] tanh(w)  next_y = f32[8] multiply(y, e)"};
  LoopText outer{.state = {{"x", "f32[8]"}, {"y", "f32[8]"}, {"w", "f32[8]"}, {"n", "s32[]"}},
                 .body = Cat(inner.Run("inner"), "next_x = f32[8] subtract(x, last_y)"),
                 .others = inner.Bodies("inner")};
  CHECK(Hoisted(outer) == "tanh while{compare}{multiply add} while{compare}{subtract add}");
  outer.condition = "more = pred[] compare(i, n), direction=LT";
  CHECK(Hoisted(outer) == "tanh while{compare}{while{compare}{multiply add} subtract add}");
}

TEST_CASE("views, larger copies, effects and what is behind a barrier stay in the loop") {
  const auto stays = [](std::string_view shape, std::string_view body) {
    const LoopText loop{.state = {{"x", "f32[1000]"}, {"w", std::string(shape)}},
                        .body = Cat(body, "  next_x = f32[1000] multiply(x, v)")};
    return Hoisted(loop).starts_with("while");
  };
  CHECK(stays("f32[]", "v = f32[1000] broadcast(w), dimensions={}"));
  CHECK(stays("bf16[1000]", "v = f32[1000] convert(w)"));
  CHECK_FALSE(stays("f64[1000]", "v = f32[1000] convert(w)"));
  CHECK(stays("f32[]", "o = f32[1000] iota(), iota_dimension=0  v = f32[1000] negate(o)"));
  CHECK(stays("f32[1000]", "b = f32[1000] opt-barrier(w)  v = f32[1000] tanh(b)"));
  CHECK(stays("f32[1000]", Cat("v = f32[1000] custom-call(w)", Effect("a"))));
}

TEST_CASE("an invariant far larger than the loop's own arrays stays in it") {
  const LoopText pairs{
      .state = {{"x", "f32[2000]"}, {"w", "f32[2000]"}},
      .body = R"(a = f32[2000,2000] broadcast(w), dimensions={0}  b = f32[2000,2000] broadcast(w), dimensions={1}
                           q = f32[2000,2000] divide(a, b)  c = f32[2000,2000] broadcast(x), dimensions={1}
                           m = f32[2000,2000] multiply(q, c)  next_x = f32[2000] reduce(m, nought), dimensions={1}, to_apply=sum)"};
  CHECK_THAT(Hoisted(pairs), Catch::StartsWith("while"));
}

TEST_CASE("a narrow float that is computed both before the loop and in it is rounded in both") {
  const LoopText loop{.state = {{"x", "bf16[2000]"}, {"w", "s8[2000]"}},
                      .body = R"(c = bf16[2000] convert(w)  v = bf16[2000] multiply(c, c)  t = bf16[2000] tanh(v)
                          s = bf16[2000] maximum(x, v)  next_x = bf16[2000] multiply(s, t))"};
  CHECK(Hoisted(loop) ==
        "convert multiply reduce-precision tanh "
        "while{compare}{convert multiply reduce-precision maximum multiply add}");
}

TEST_CASE("state that is dead or repeated is dropped") {
  const Computation pruned = PruneLoopState(Simplify(Parse(R"(HloModule m
      more { s = (s32[], s32[], f32[4], f32[4]) parameter(0)  i = s32[] get-tuple-element(s), index=0
             n = s32[] constant(99)  ROOT p = pred[] compare(i, n), direction=LT }
      trip { s = (s32[], s32[], f32[4], f32[4]) parameter(0)  i = s32[] get-tuple-element(s), index=0
             j = s32[] get-tuple-element(s), index=1  x = f32[4] get-tuple-element(s), index=2
             dead = f32[4] get-tuple-element(s), index=3  one = s32[] constant(1)  a = s32[] add(i, one)
             b = s32[] add(j, one)  f = f32[] convert(j)  g = f32[4] broadcast(f), dimensions={}  y = f32[4] multiply(x, g)
             z = f32[4] subtract(dead, x)  ROOT t = (s32[], s32[], f32[4], f32[4]) tuple(a, b, y, z) }
      ENTRY e { x = f32[4] parameter(0)  zero = s32[] constant(0)  s = (s32[], s32[], f32[4], f32[4]) tuple(zero, zero, x, x)
                w = (s32[], s32[], f32[4], f32[4]) while(s), condition=more, body=trip
                ROOT y = f32[4] get-tuple-element(w), index=2 })")));
  CHECK(SlotsOf(pruned) == 2);
  CHECK(StructureOf(pruned) == "while{compare}{add convert broadcast multiply}");
}

TEST_CASE("a loop is unrolled if it makes one trip at most, or a few whose ops fuse") {
  const auto unrolled = [](std::string_view op, int trips) {
    return StructureOf(
        After(UnrollShortLoops, {.state = {{"x", "f32[8]"}}, .body = Cat("next_x = f32[8] ", op), .trips = trips}));
  };
  CHECK(unrolled("tanh(x)", 0).empty());
  CHECK(unrolled("tanh(x)", 3) == "tanh tanh tanh");
  CHECK(unrolled("tanh(x)", 30) == "while{compare}{tanh add}");
  CHECK(unrolled("reverse(x), dimensions={0}", 1) == "reverse");
  CHECK(unrolled("reverse(x), dimensions={0}", 3) == "while{compare}{reverse add}");
}

// Returns a computation with the same parameters that gives the part's last `size` indices, in two ways.
Computation TileAndSlice(const Computation& source, const Part& part, int64_t size) {
  Builder builder;
  const auto whole = ListOf<Values>(source.parameters, [&](Value x) { return builder.Parameter(source.shape(x)); });
  const auto arguments = ListOf<std::vector<Part>>(whole, [](Value x) { return Part{x}; });
  const int64_t start = source.shape(part.value).dims[part.axis] - size;
  const TileBounds tile{builder.Scalar(Type::kS32, static_cast<double>(start)), size};
  const Values both = CopyTile(builder, source, arguments, std::vector{part, Part{part.value}}, tile).value();
  return builder.Finish(Values{both[0], builder.SliceInDim(both[1], part.axis, start, size)});
}

TEST_CASE("a tile of any value of a random program equals that slice of the value") {
  int fused_loops = 0;
  for (uint64_t seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    const RandomProgram program = MakeRandomProgram(seed, {.max_elements = 100});
    const Computation optimized = Must(Optimize(program.module.entry, {}, {}));
    fused_loops += AnyInstruction(optimized, [](const Computation&, const Instruction& op) {
      return op.opcode == Opcode::kCall && IsFusedLoop(*op.bodies[0]);
    });
    const Computation& source = program.module.entry;
    for (Value value = 0; value < source.size(); ++value) {
      const Instruction& op = source[value];
      for (int64_t axis = 0; axis < op.shape.rank() && op.shape.Count() > 0; ++axis) {
        if (op.shape.dims[axis] < 2 || Has(op.opcode, kElementwise) || !OperandAxes(source, op, axis)) continue;
        const Computation both = TileAndSlice(source, {value, axis}, op.shape.dims[axis] / 2);
        Must(Verify(both));
        const std::vector<Tensor> results = Must(Evaluate(both, program.arguments));
        REQUIRE(results[0] == results[1]);
      }
    }
  }
  CHECK(fused_loops >= 10);
}

}  // namespace
}  // namespace hlofarm::compiler
