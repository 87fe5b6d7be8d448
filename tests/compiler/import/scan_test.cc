#include "tests/compiler/import/examples.h"

namespace hlofarm::compiler {
namespace {

using Catch::Contains;

// Composes the maps x -> a x + b along dimension 1, which is associative and does not commute.
std::string Recurrence(std::string_view attributes) {
  return Cat(R"(func.func @main() -> (tensor<2x3xi32>, tensor<2xi32>) {
    %a = stablehlo.constant dense<[[2, 3, 4], [1, 1, 1]]> : tensor<2x3xi32>
    %b = stablehlo.constant dense<[[1, 0, 5], [1, 2, 3]]> : tensor<2x3xi32>
    %one = stablehlo.constant dense<1> : tensor<2xi32>
    %x = stablehlo.constant dense<[1, 10]> : tensor<2xi32>
    %r:4 = chlo.scan(%a, %b) inits (%one, %x) dimension=1 attributes {)",
             attributes, R"(} {
    ^bb0(%input: tensor<2xi32>, %input_0: tensor<2xi32>, %carry: tensor<2xi32>, %carry_1: tensor<2xi32>):
      %0 = stablehlo.multiply %input, %carry : tensor<2xi32>
      %1 = stablehlo.multiply %input, %carry_1 : tensor<2xi32>
      %2 = stablehlo.add %1, %input_0 : tensor<2xi32>
      stablehlo.return %0, %2, %0, %2 : tensor<2xi32>, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>
    } : (tensor<2x3xi32>, tensor<2x3xi32>, tensor<2xi32>, tensor<2xi32>)
        -> (tensor<2x3xi32>, tensor<2x3xi32>, tensor<2xi32>, tensor<2xi32>)
    return %r#1, %r#3 : tensor<2x3xi32>, tensor<2xi32>
  })");
}

TEST_CASE("a scan keeps its order, as a loop and as a running total") {
  const bool associative = GENERATE(false, true);
  const std::string promise = Cat("is_associative = ", associative ? "true" : "false");
  CHECK(ResultsOf(Recurrence(promise)) == "{{3, 9, 41}, {11, 13, 16}} {41, 16}");
  CHECK(ResultsOf(Recurrence(promise + ", is_reverse = true")) == "{{55, 27, 9}, {16, 15, 13}} {55, 16}");
  CHECK(std::ranges::count(Parse(Recurrence(promise)).instructions, Opcode::kWhile, &Instruction::opcode) ==
        (associative ? 0 : 1));
}

TEST_CASE("a scan in generic form may have no input, and outputs unlike its carries") {
  CHECK(ResultsOf(Function(R"(%c = stablehlo.constant dense<1> : tensor<i32>
    %r, %last = "chlo.scan"(%c) <{dimension = 1 : i64, is_reverse = true, operandSegmentSizes = array<i32: 0, 1>,
                                 resultSegmentSizes = array<i32: 1, 1>, scan_dim_size = 3 : i64}> ({
    ^bb0(%x: tensor<i32>):
      %twice = stablehlo.add %x, %x : tensor<i32>
      %both = stablehlo.broadcast_in_dim %x, dims = [] : (tensor<i32>) -> tensor<2xi32>
      stablehlo.return %both, %twice : tensor<2xi32>, tensor<i32>
    }) : (tensor<i32>) -> (tensor<2x3xi32>, tensor<i32>))",
                           "2x3xi32")) == "{{4, 2, 1}, {4, 2, 1}}");
}

std::string Sums(std::string_view input, std::string_view result, std::string_view attributes) {
  return Cat("add { x = s32[] parameter(0)  c = s32[] parameter(1)  s = s32[] add(x, c)",
             "  ROOT t = (s32[], s32[]) tuple(s, s) }\nENTRY e { x = ", input,
             "  c = s32[] constant(10)  ROOT r = ", result, " scan(x, c), to_apply=add, ", attributes, " }");
}

TEST_CASE("a scan in HLO takes its initial value once") {
  const std::string attributes = Cat("dimensions={0}, num_carries=1, is_associative=", GENERATE("false", "true"));
  CHECK(ResultsOf(Sums("s32[3] constant({1, 2, 3})", "(s32[3], s32[])", attributes)) == "{11, 13, 16} 16");
  CHECK(ResultsOf(Sums("s32[1] constant({1})", "(s32[1], s32[])", attributes)) == "{11} 11");
  CHECK(ResultsOf(Sums("s32[0] constant({})", "(s32[0], s32[])", attributes)) == "{} 10");
}

TEST_CASE("a scan whose parts do not fit is an error") {
  const auto error = [](std::string_view result, std::string_view attributes) {
    return ErrorIn(Sums("s32[3] parameter(0)", result, attributes));
  };
  CHECK_THAT(error("(s32[3], s32[])", "dimensions={1}, num_carries=1"), Contains("has no dimension 1"));
  CHECK_THAT(error("(s32[3], s32[])", "dimensions={0}, num_carries=3"), Contains("each of its 3 carries"));
  CHECK_THAT(error("(s32[4], s32[])", "dimensions={0}, num_carries=1"), Contains("3 steps, which s32[4] lacks"));
  CHECK_THAT(error("(f32[3], s32[])", "dimensions={0}, num_carries=1"), Contains("computation's result should be"));
}

}  // namespace
}  // namespace hlofarm::compiler
