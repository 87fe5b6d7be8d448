#include "compiler/ir/verifier.h"

#include "compiler/ir/builder.h"
#include "tests/support/programs.h"

namespace hlofarm::compiler {
namespace {

using Catch::Contains;

TEST_CASE("each shape rule names what is wrong") {
  const auto [op, cause] = GENERATE(table<std::string, std::string>({
      {"f32[2,3] add(x, n)", "f32[2,3] and s32[2,3] differ"},
      {"f32[2,3] and(x, x)", "does not take f32"},
      {"f32[2,3] add(x)", "takes 2 operands"},
      {"f32[2,3] select(n, x, x)", "the condition should be pred[2,3]"},
      {"f32[3,3] broadcast(x), dimensions={0,1}", "does not match"},
      {"f32[7] reshape(x)", "cannot become"},
      {"f32[2,2] transpose(x), dimensions={0,0}", "named twice"},
      {"f32[2,3] reverse(x), dimensions={2}", "no dimension 2"},
      {"f32[2,2] slice(x), slice={[0:2], [2:4]}", "leaves f32[2,3]"},
      {"f32[2,2] slice(x), slice={[0:2], [0:3]}", "does not give"},
      {"f32[3,3] dynamic-slice(x, i, i), dynamic_slice_sizes={3,3}", "does not fit"},
      {"f32[2,3] dynamic-update-slice(x, x, i)", "needs 2 start indices"},
      {"f32[4,3] concatenate(x, n), dimensions={0}", "differ"},
      {"f32[2,3] pad(x, z), padding=0_0x1_0", "should be f32[2,4]"},
      {"f64[2] bitcast-convert(x)", "should have size 2"},
      {"f32[2] gather(x, n), collapsed_slice_dims={0,1}, start_index_map={0,1}, index_vector_dim=1, slice_sizes={1,1}",
       "an index vector has 3"},
      {"f32[2,2] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}", "differ in size"},
      {"f32[2,3] convolution(x, x), dim_labels=bf_io->bf", "3 features in a group, and the kernel 2"},
      {"f32[2] reduce(x, i), dimensions={1}, to_apply=sum", "the initial value should be f32[]"},
      {"s32[2] reduce(n, i), dimensions={1}, to_apply=sum", "input should be (s32[], s32[])"},
      {"f32[2,3] reduce-window(x, z), window={size=1x1 stride=0x1}, to_apply=sum", "must be positive"},
      {"f32[2,3] sort(x), dimensions={0}, to_apply=sum", "result should be pred[]"},
      {"f32[] while(z), condition=sum, body=sum", "input should be f32[]"},
      {"f32[2,3] cholesky(x)", "square"},
      {"c64[2,3] fft(x), fft_type=RFFT, fft_length={3}", "should be c64[2,2]"},
      {"(f32[2,4], s32[2,4]) topk(x), k=4", "k exceeds"},
  }));
  const std::string program = Cat(
      "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }\n",
      "ENTRY e { x = f32[2,3] parameter(0)  n = s32[2,3] parameter(1)  z = f32[] constant(0)  i = s32[] constant(0)\n",
      "r = ", op, " }");
  CHECK_THAT(ErrorOf(ReadModule(program)), Catch::StartsWith("3:1: error: ") && Contains(cause));
}

TEST_CASE("the verifier finds what only a faulty pass could make") {
  Computation program = Parse("x = f32[2] parameter(0)  y = f32[2] negate(x)");
  SECTION("a use before the definition") {
    program.instructions[1].operands = {1};
    CHECK_THAT(ErrorOf(Verify(program)), Contains("does not come before"));
  }
  SECTION("an attribute of the wrong kind") {
    program.instructions[1].SetAttributes(IndexAttr{});
    CHECK_THAT(ErrorOf(Verify(program)), Contains("wrong kind"));
  }
  SECTION("an unlisted parameter") {
    program.parameters.clear();
    CHECK_THAT(ErrorOf(Verify(program)), Contains("parameter"));
  }
  SECTION("a fault inside a body") {
    program.instructions[1].opcode = Opcode::kNot;
    Builder outer;
    const Shape shape = program.shape(0);
    const Value call = outer.Add(Opcode::kCall, shape, {outer.Parameter(shape)}, {}, {MakeBody(program)});
    CHECK_THAT(ErrorOf(Verify(outer.Finish(call))), Contains("not: it does not take f32"));
  }
}

}  // namespace
}  // namespace hlofarm::compiler
