// Tests of the ops that the IR writes differently from the texts.
#include "tests/compiler/import/examples.h"

namespace hlofarm::compiler {
namespace {

TEST_CASE("a broadcast may permute and expand") {
  CHECK(ResultsOf("c = s32[2,1,2] constant({{{1, 2}}, {{3, 4}}})  b = s32[2,2,2] broadcast(c), dimensions={2,0,1}") ==
        "{{{1, 3}, {2, 4}}, {{1, 3}, {2, 4}}}");
}

TEST_CASE("a gather may have its index vectors first, before a batching dimension") {
  CHECK(ResultsOf(R"(x = s32[2,3] constant({{1, 2, 3}, {4, 5, 6}})  i = s32[1,2] constant({{2, 0}})
    g = s32[2] gather(x, i), offset_dims={}, collapsed_slice_dims={1}, start_index_map={1}, operand_batching_dims={0},
        start_indices_batching_dims={1}, index_vector_dim=0, slice_sizes={1,1})") == "{3, 4}");
}

TEST_CASE("each branch of an HLO conditional gets its own operand") {
  const auto run = [](std::string_view choice) {
    return ResultsOf(Cat("t { p = (s32[], s32[]) parameter(0)  ROOT r = s32[] get-tuple-element(p), index=1 }",
                         "f { p = s32[] parameter(0)  ROOT r = s32[] negate(p) }",
                         "ENTRY e { a = s32[] constant(3)  b = s32[] constant(4)  c = pred[] constant(", choice,
                         ")  ab = (s32[], s32[]) tuple(a, b)",
                         "  ROOT r = s32[] conditional(c, ab, a), false_computation=f, true_computation=t }"));
  };
  CHECK(run("true") == "4");
  CHECK(run("false") == "-3");
}

TEST_CASE("nested regions may use outer values") {
  CHECK(ResultsOf(Function(R"(
    %one = stablehlo.constant dense<1> : tensor<i32>
    %two = stablehlo.add %one, %one : tensor<i32>
    %four = stablehlo.add %two, %two : tensor<i32>
    %r = stablehlo.while(%i = %one) : tensor<i32> cond {
      %0 = stablehlo.compare LE, %i, %four : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %0 : tensor<i1>
    } do {
      %0 = stablehlo.compare EQ, %i, %one : (tensor<i32>, tensor<i32>) -> tensor<i1>
      %1 = "stablehlo.if"(%0) ({ stablehlo.return %two : tensor<i32> }, {
        %2 = stablehlo.multiply %i, %four : tensor<i32>
        stablehlo.return %2 : tensor<i32>
      }) : (tensor<i1>) -> tensor<i32>
      stablehlo.return %1 : tensor<i32>
    })",
                           "i32")) == "8");
}

TEST_CASE("a reduction may work in a wider type than its input") {
  CHECK(ResultsOf(Function(R"(
    %x = stablehlo.constant dense<100> : tensor<3xi8>
    %z = stablehlo.constant dense<0> : tensor<i8>
    %r = stablehlo.reduce(%x init: %z) applies stablehlo.add across dimensions = [0]
        : (tensor<3xi8>, tensor<i8>) -> tensor<i32>)",
                           "i32")) == "300");
}

TEST_CASE("the broadcasting ops of a PyTorch export align the last dimensions") {
  CHECK(ResultsOf(Function(R"(
    %a = stablehlo.constant dense<[[10], [20]]> : tensor<2x1xi64>
    %b = arith.constant dense<[1, 2]> : tensor<2xi64>
    %c = chlo.broadcast_add %a, %b : (tensor<2x1xi64>, tensor<2xi64>) -> tensor<2x2xi64>
    %d = "chlo.constant_like"(%c) {value = 1 : i64} : (tensor<2x2xi64>) -> tensor<2x2xi64>
    %e = mhlo.subtract %c, %d : tensor<2x2xi64>
    %r = stablehlo.dot %e, %b : (tensor<2x2xi64>, tensor<2xi64>) -> tensor<2xi64>)",
                           "2xi64")) == "{32, 62}");
}

TEST_CASE("dynamic ops with constant sizes are their static forms") {
  const std::string start = R"(%x = stablehlo.constant dense<[1, 2, 3]> : tensor<3xi32>
    %z = stablehlo.constant dense<0> : tensor<i32>
    %one = stablehlo.constant dense<1> : tensor<1xi64>
    %two = stablehlo.constant dense<[2]> : tensor<1xi64>
    %three = stablehlo.constant dense<[3]> : tensor<1xi64>
    %sum = stablehlo.add %one, %one : tensor<1xi64>
  )";
  const auto pad = [&](std::string_view low) {
    return Function(Cat(start, "%r = stablehlo.dynamic_pad %x, %z, ", low, R"(, %one, %one
      : (tensor<3xi32>, tensor<i32>, tensor<1xi64>, tensor<1xi64>, tensor<1xi64>) -> tensor<8xi32>)"),
                    "8xi32");
  };
  CHECK(ResultsOf(pad("%two")) == "{0, 0, 1, 0, 2, 0, 3, 0}");
  CHECK_THAT(ErrorIn(pad("%sum")), Catch::Contains("dynamic shapes"));
  CHECK(ResultsOf(Function(Cat(start, R"(%r = stablehlo.real_dynamic_slice %x, %one, %three, %two
      : (tensor<3xi32>, tensor<1xi64>, tensor<1xi64>, tensor<1xi64>) -> tensor<1xi32>)"),
                           "1xi32")) == "{2}");
  CHECK(ResultsOf(Function(Cat(start, R"(%r = "stablehlo.dynamic_gather"(%x, %one, %two)
      {dimension_numbers = #stablehlo.gather<offset_dims = [0], start_index_map = [0]>}
      : (tensor<3xi32>, tensor<1xi64>, tensor<1xi64>) -> tensor<2xi32>)"),
                           "2xi32")) == "{2, 3}");
  CHECK(ResultsOf(Function(Cat(start, R"(%i = stablehlo.reshape %x : (tensor<3xi32>) -> tensor<1x1x3xi32>
      %p = stablehlo.constant dense<[[1, 0]]> : tensor<1x2xi64>
      %c = "stablehlo.dynamic_conv"(%i, %i, %p) {dimension_numbers = #stablehlo.conv<[b, f, 0]x[i, o, 0]->[b, f, 0]>}
        : (tensor<1x1x3xi32>, tensor<1x1x3xi32>, tensor<1x2xi64>) -> tensor<1x1x2xi32>
      %r = tensor.cast %c : tensor<1x1x2xi32> to tensor<1x1x2xi32>)"),
                           "1x1x2xi32")) == "{{{8, 14}}}");
}

TEST_CASE("an HLO constant may be a tuple") {
  CHECK(ResultsOf("c = (f32[2], (), (s32[])) constant(( {1, 2}, (), ( 3 ) ))") == "{1, 2} 3");
}

TEST_CASE("a bitcast keeps the order in memory") {
  CHECK(ResultsOf("c = s32[2,3]{0,1} constant({{1, 2, 3}, {4, 5, 6}})  b = s32[6]{0} bitcast(c)") ==
        "{1, 4, 2, 5, 3, 6}");
}

TEST_CASE("a bitcast to or from pred takes single bits") {
  CHECK(ResultsOf("c = u4[] constant(13)  b = pred[4] bitcast-convert(c)") == "{true, false, true, true}");
  CHECK(ResultsOf("c = pred[4] constant({false, true, true, false})  b = u4[] bitcast-convert(c)") == "6");
}

TEST_CASE("mulhi gives the upper half of the product") {
  CHECK(ResultsOf("a = u64[] constant(18446744073709551615)  r = u64[] mulhi(a, a)") == "18446744073709551614");
  CHECK(ResultsOf("a = s64[] constant(-4611686018427387904)  b = s64[] constant(12)  r = s64[] mulhi(a, b)") == "-3");
  CHECK(ResultsOf("a = s8[] constant(-128)  b = s8[] constant(3)  r = s8[] mulhi(a, b)") == "-2");
}

TEST_CASE("a ragged dot multiplies each group of rows by its own matrix") {
  CHECK(ResultsOf(R"(a = s32[4,1] constant({{1}, {2}, {3}, {4}})  b = s32[2,1,1] constant({{{10}}, {{100}}})
    g = s32[2] constant({1, 2})
    r = s32[4,1] ragged-dot(a, b, g), lhs_contracting_dims={1}, rhs_contracting_dims={1}, lhs_ragged_dims={0},
        rhs_group_dims={0})") == "{{10}, {200}, {300}, {0}}");
}

TEST_CASE("a ragged dot gives the same sums when it takes one group at a time") {
  // Row i holds i, and the 4097 groups have the sizes 2, 0, 2, 0, ...
  const std::string operands = R"(a = s32[4100,1] iota(), iota_dimension=0  n = s32[4097] iota(), iota_dimension=0
    one = s32[] constant(1)  ones = s32[4097] broadcast(one), dimensions={}  odd = s32[4097] and(n, ones)
    even = s32[4097] xor(odd, ones)  g = s32[4097] add(even, even) )";
  CHECK(ResultsOf(operands + R"(b = s32[4097,1,1] iota(), iota_dimension=0
    r = s32[4100,1] ragged-dot(a, b, g), lhs_contracting_dims={1}, rhs_contracting_dims={1}, lhs_ragged_dims={0},
        rhs_group_dims={0}
    s = s32[4,1] slice(r), slice={[4095:4099], [0:1]})") == "{{16764930}, {16777216}, {16781312}, {0}}");
  CHECK(ResultsOf(operands + R"(
    r = s32[4097,1,1] ragged-dot(a, a, g), lhs_contracting_dims={0}, rhs_contracting_dims={0}, lhs_ragged_dims={0}
    s = s32[3,1,1] slice(r), slice={[0:3], [0:1], [0:1]})") == "{{{1}}, {{0}}, {{13}}}");
}

TEST_CASE("JAX's formulas for a complex sine and cosine do not overflow before their results") {
  const auto results = [](std::string_view divisor) {
    return Must(Evaluate(Parse(Cat(R"(z = c64[2] constant({(1, 89), (0, -89)})  a = f32[2] real(z)  b = f32[2] imag(z)
      c0 = f32[] constant(0)  zero = f32[2] broadcast(c0), dimensions={}  axis = pred[2] compare(a, zero), direction=EQ
      c2 = f32[] constant()",
                                   divisor, R"()  two = f32[2] broadcast(c2), dimensions={}
      sn = f32[2] sine(a)  cs = f32[2] cosine(a)  minus_sn = f32[2] negate(sn)  minus_b = f32[2] negate(b)
      up = f32[2] exponential-minus-one(b)  down = f32[2] exponential-minus-one(minus_b)
      d = f32[2] subtract(up, down)  sh = f32[2] divide(d, two)
      s = f32[2] add(up, down)  t = f32[2] add(s, two)  ch = f32[2] divide(t, two)
      sr = f32[2] multiply(sn, ch)  si = f32[2] multiply(cs, sh)  s0 = c64[2] complex(zero, si)
      s1 = c64[2] complex(sr, si)
      cr = f32[2] multiply(cs, ch)  ci = f32[2] multiply(minus_sn, sh)  k0 = c64[2] complex(cr, zero)
      k1 = c64[2] complex(cr, ci)  sin = c64[2] select(axis, s0, s1)  cos = c64[2] select(axis, k0, k1)
      r = (c64[2], c64[2]) tuple(sin, cos))")),
                         {}));
  };
  const std::vector<Tensor> read = results("2");
  for (const auto& [i, z] : {std::pair<int, std::complex<double>>{0, {1, 89}}, {1, {0, -89}}}) {
    CHECK(std::abs(read[0].GetComplex(i) / std::sin(z) - 1.0) < 1e-6);
    CHECK(std::abs(read[1].GetComplex(i) / std::cos(z) - 1.0) < 1e-6);
  }
  // Any other formula means what it says.
  CHECK(std::isinf(results("4")[0].GetComplex(0).real()));
}

TEST_CASE("an f8e8m0fnu constant of zero is the type's least value") {
  CHECK(ResultsOf("c = f8e8m0fnu[2] constant({0, 1})  b = u8[2] bitcast-convert(c)") == "{0, 127}");
}

TEST_CASE("a ragged dot of integers with many groups and rows never holds a copy of the rows for each group") {
  const std::string operands = "a = s32[1048576,4096] parameter(0)  g = s32[256] parameter(1)  ";
  const std::string dot =
      GENERATE(as<std::string>(),
               "b = s32[256,4096,8] parameter(2)  r = s32[1048576,8] ragged-dot(a, b, g), lhs_contracting_dims={1}, "
               "rhs_contracting_dims={1}, lhs_ragged_dims={0}, rhs_group_dims={0}",
               "b = s32[1048576,8] parameter(2)  r = s32[256,4096,8] ragged-dot(a, b, g), lhs_contracting_dims={0}, "
               "rhs_contracting_dims={0}, lhs_ragged_dims={0}");
  const Computation read = Parse(operands + dot);
  const auto loop = std::ranges::find(read.instructions, Opcode::kWhile, &Instruction::opcode);
  REQUIRE(loop != read.instructions.end());
  for (const Instruction& op : loop->bodies[1]->instructions) CHECK(op.shape.Count() <= int64_t{1} << 32);
}

TEST_CASE("rng follows its distribution, and two of them differ") {
  const std::vector<Tensor> draws = Must(Evaluate(Parse(R"(a = f32[] constant(2)  b = f32[] constant(4)
    u = f32[4000] rng(a, b), distribution=rng_uniform  v = f32[4000] rng(a, b), distribution=rng_uniform
    n = f32[4000] rng(a, b), distribution=rng_normal  r = (f32[4000], f32[4000], f32[4000]) tuple(u, v, n))"),
                                                  std::vector{Tensor::Scalar(Type::kU64, 7)}));
  const auto moment = [](const Tensor& x, double centre, int power) {
    double sum = 0;
    for (int i = 0; i < 4000; ++i) sum += std::pow(x.GetDouble(i) - centre, power);
    return sum / 4000;
  };
  CHECK(draws[0] != draws[1]);
  CHECK(moment(draws[0], 3, 1) == Approx(0).margin(0.05));
  CHECK(moment(draws[0], 3, 2) == Approx(1.0 / 3).margin(0.03));
  CHECK(moment(draws[2], 2, 1) == Approx(0).margin(0.3));
  CHECK(moment(draws[2], 2, 2) == Approx(16).margin(1.5));
}

TEST_CASE("a collective on one device does nothing") {
  CHECK(ResultsOf(R"(c = s32[2] constant({1, 2})  g = s32[2] all-gather(c), replica_groups={{0}}, dimensions={0}
    p = s32[2] collective-permute(g), source_target_pairs={{0,0}}
    z = s32[2] collective-permute(g), source_target_pairs={}
    i = u32[] partition-id()  t = token[] after-all()
    r = (s32[2], s32[2], token[], u32[]) tuple(p, z, t, i))") == "{1, 2} {0, 0} 0");
}

TEST_CASE("a dot keeps its precision and algorithm") {
  const Computation program = Parse(Function(R"(%a = stablehlo.constant dense<[1.0]> : tensor<1xf32>
    %r = stablehlo.dot_general %a, %a, contracting_dims = [0] x [0], precision = [DEFAULT, HIGHEST], algorithm =
      <lhs_precision_type = tf32, rhs_precision_type = tf32, accumulation_type = f32, lhs_component_count = 1,
       rhs_component_count = 1, num_primitive_operations = 3, allow_imprecise_accumulation = false>
      : (tensor<1xf32>, tensor<1xf32>) -> tensor<f32>)",
                                             "f32"));
  CHECK(program[1].attr<DotAttr>().precision == Precision::kHighest);
  CHECK(program[1].attr<DotAttr>().algorithm == DotAlgorithm::kTF32TF32F32X3);
}

}  // namespace
}  // namespace hlofarm::compiler
