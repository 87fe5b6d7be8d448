// The expected values are derived from the definitions of the ops, or are published constants.
#include "compiler/ir/builder.h"
#include "tests/compiler/one_op.h"

namespace hlofarm::compiler::one_op {
namespace {

using Texts = std::vector<std::string>;

// `op` is an instruction without its shape, which is that of the expected results.
void Check(std::string_view op, const Texts& operands, const Texts& expected, std::string_view bodies = "",
           double tolerance = 0) {
  INFO(op << " of " << (operands.empty() ? "" : operands[0]));
  Tensors arguments;
  for (const std::string& operand : operands) arguments.push_back(Literal(operand));
  std::string shape;
  for (const std::string& result : expected)
    Append(shape, shape.empty() ? "" : ", ", result.substr(0, result.find(' ')));
  if (expected.size() > 1) shape = Cat("(", shape, ")");
  const Tensors results = Must(Evaluate(Program(Cat(shape, " ", op), arguments, bodies), arguments));
  REQUIRE(results.size() == expected.size());
  for (size_t i = 0; i < results.size(); ++i)
    CHECK_THAT(Difference(results[i], Literal(expected[i]), tolerance, 1e-3), Catch::Equals(""));
}

void CheckNear(std::string_view op, const Texts& operands, const Texts& expected) {
  Check(op, operands, expected, "", 1e-12);
}

const std::string kAddS32 = Binary("add", "s32", "s32[] add(x, y)");

TEST_CASE("the interpreter gives integer arithmetic a value everywhere") {
  const Texts operands{"s32[4] {7, -7, -2147483648, 5}", "s32[4] {-2, 2, -1, 0}"};
  Check("divide(a, b)", operands, {"s32[4] {-3, -3, -2147483648, -1}"});
  Check("remainder(a, b)", operands, {"s32[4] {1, -1, 0, 5}"});
  Check("divide(a, b)", {"u8[2] {200, 9}", "u8[2] {255, 0}"}, {"u8[2] {0, 255}"});
  Check("divide(a, b)", {"s64[] -9223372036854775808", "s64[] -1"}, {"s64[] -9223372036854775808"});
  Check("power(a, b)", {"s8[6] {2, 1, -1, -1, 0, 3}", "s8[6] {-1, -5, -3, -2, 0, 5}"}, {"s8[6] {0, 1, -1, 1, 1, -13}"});
  Check("add(a, b)", {"s4[2] {7, -8}", "s4[2] {1, -1}"}, {"s4[2] {-8, 7}"});
  Check("count-leading-zeros(a)", {"s16[3] {0, 1, -1}"}, {"s16[3] {16, 15, 0}"});
  Check("popcnt(a)", {"s8[2] {-1, 5}"}, {"s8[2] {8, 2}"});
  Check("add(a, b)", {"pred[3] {1, 1, 0}", "pred[3] {1, 0, 0}"}, {"pred[3] {1, 1, 0}"});
  Check("not(a)", {"pred[2] {1, 0}"}, {"pred[2] {0, 1}"});
}

TEST_CASE("the interpreter shifts by the width or more to zero or the sign") {
  const Texts operands{"s8[4] {-128, -128, 64, -3}", "s8[4] {1, 8, -1, 0}"};
  Check("shift-left(a, b)", operands, {"s8[4] {0, 0, 0, -3}"});
  Check("shift-right-logical(a, b)", operands, {"s8[4] {64, 0, 0, -3}"});
  Check("shift-right-arithmetic(a, b)", operands, {"s8[4] {-64, -1, 0, -3}"});
  Check("shift-right-arithmetic(a, b)", {"u8[] 128", "u8[] 1"}, {"u8[] 192"});
}

TEST_CASE("the interpreter's conversions saturate and round once") {
  Check("convert(a)", {"f32[6] {nan, inf, -inf, 127.9, -128.9, -0.9}"}, {"s8[6] {0, 127, -128, 127, -128, 0}"});
  Check("convert(a)", {"f32[2] {-1, 1e30}"}, {"u64[2] {0, 18446744073709551615}"});
  Check("convert(a)", {"f32[4] {0, -0, 0.5, nan}"}, {"pred[4] {0, 0, 1, 1}"});
  Check("convert(a)", {"s32[2] {256, 0}"}, {"pred[2] {1, 0}"});
  Check("convert(a)", {"s32[2] {257, 259}"}, {"bf16[2] {256, 260}"});
  // 2^60 + 2^36 + 1 is just above a tie in f32, and exactly on it as a double.
  Check("convert(a)", {"s64[] 1152921573326323713"}, {"f32[] 1152921642045800448"});
  Check("convert(a)", {"c64[] (2.5, 3)"}, {"s32[] 2"});
  Check("bitcast-convert(a)", {"f32[] 1"}, {"u16[2] {0, 16256}"});
  Check("bitcast-convert(a)", {"u4[2] {1, 10}"}, {"u8[] 161"});
  Check("reduce-precision(a), exponent_bits=5, mantissa_bits=2", {"f32[5] {1.125, 1.375, 70000, -1e-5, nan}"},
        {"f32[5] {1, 1.5, inf, -0, nan}"});
}

TEST_CASE("the interpreter keeps NaNs, signed zeros and denormals") {
  const Texts operands{"f32[4] {nan, 1, -0, 0}", "f32[4] {1, nan, 0, -0}"};
  Check("maximum(a, b)", operands, {"f32[4] {nan, nan, 0, 0}"});
  Check("minimum(a, b)", operands, {"f32[4] {nan, nan, -0, -0}"});
  Check("compare(a, b), direction=NE", operands, {"pred[4] {1, 1, 0, 0}"});
  Check("compare(a, b), direction=LT, type=TOTALORDER", operands, {"pred[4] {0, 1, 1, 0}"});
  Check("sign(a)", {"f32[3] {-0, nan, -3}"}, {"f32[3] {-0, nan, -1}"});
  Check("add(a, a)", {"f32[] 1.4e-45"}, {"f32[] 2.8e-45"});
  Check("next-after(a, b)", {"f32[3] {0, 1, inf}", "f32[3] {-1, 2, 0}"},
        {"f32[3] {-1.4e-45, 1.0000001, 3.4028235e38}"});
  Check("round-nearest-even(a)", {"f16[3] {0.5, 1.5, -2.5}"}, {"f16[3] {0, 2, -2}"});
  Check("round-nearest-afz(a)", {"f16[3] {0.5, 1.5, -2.5}"}, {"f16[3] {1, 2, -3}"});
}

TEST_CASE("the interpreter's special functions meet known values") {
  // -gamma, -gamma - 2 log 2, and the latter plus 2.
  CheckNear("digamma(a)", {"f64[4] {1, 0.5, -0.5, -2}"},
            {"f64[4] {-0.5772156649015329, -1.9635100260214235, 0.03648997397857652, nan}"});
  // pi^2 / 6, Apery's constant, and pi^2 / 2 + 4.
  CheckNear("zeta(a, b)", {"f64[4] {2, 3, 2, 1}", "f64[4] {1, 1, -0.5, 3}"},
            {"f64[4] {1.6449340668482264, 1.2020569031595943, 8.934802200544679, inf}"});
  CheckNear("polygamma(a, b)", {"f64[2] {1, 2}", "f64[2] {1, 1}"},
            {"f64[2] {1.6449340668482264, -2.4041138063191886}"});
  // erf(0.25), erf(1) and erf(2).
  CheckNear("erf-inv(a)", {"f64[5] {0.2763263901682369, -0.8427007929497149, 0.9953222650189527, 1, 2}"},
            {"f64[5] {0.25, -1, 2, inf, nan}"});
  CheckNear("bessel-i1e(a)", {"f64[3] {1, -100, inf}"}, {"f64[3] {0.20791041534970845, -0.03974415302513025, 0}"});
}

TEST_CASE("the interpreter computes with complex numbers") {
  const Texts operands{"c128[2] {(1, 2), (3, 4)}", "c128[2] {(1, -1), (0, 5)}"};
  Check("multiply(a, b)", operands, {"c128[2] {(3, 1), (-20, 15)}"});
  CheckNear("divide(a, b)", operands, {"c128[2] {(-0.5, 1.5), (0.8, -0.6)}"});
  Check("minimum(a, b)", operands, {"c128[2] {(1, -1), (0, 5)}"});
  Check("abs(a)", {"c64[] (3, 4)"}, {"f32[] 5"});
  Check("sqrt(a)", {"c64[2] {(-4, 0), (-4, -0)}"}, {"c64[2] {(0, 2), (0, -2)}"});
}

TEST_CASE("the interpreter moves data") {
  const std::string matrix = "s32[2,3] {{1, 2, 3}, {4, 5, 6}}";
  Check("transpose(a), dimensions={1,0}", {matrix}, {"s32[3,2] {{1, 4}, {2, 5}, {3, 6}}"});
  Check("reverse(a), dimensions={1}", {matrix}, {"s32[2,3] {{3, 2, 1}, {6, 5, 4}}"});
  Check("slice(a), slice={[1:2], [0:3:2]}", {matrix}, {"s32[1,2] {{4, 6}}"});
  Check("broadcast(a), dimensions={0}", {"s32[2] {1, 2}"}, {"s32[2,2] {{1, 1}, {2, 2}}"});
  Check("concatenate(a, b), dimensions={1}", {"s32[2,1] {{7}, {8}}", matrix},
        {"s32[2,4] {{7, 1, 2, 3}, {8, 4, 5, 6}}"});
  Check("pad(a, b), padding=1_-1x-1_1_1", {matrix, "s32[] 0"}, {"s32[2,5] {{0, 0, 0, 0, 0}, {0, 2, 0, 3, 0}}"});
  Check("iota(), iota_dimension=0", {}, {"f16[2,2] {{0, 0}, {1, 1}}"});
  Check("dynamic-slice(a, b, c), dynamic_slice_sizes={1,2}", {matrix, "s32[] -4", "s32[] 9"}, {"s32[1,2] {{2, 3}}"});
  Check("dynamic-update-slice(a, b, c)", {"s32[3] {1, 2, 3}", "s32[2] {8, 9}", "u64[] 18446744073709551615"},
        {"s32[3] {1, 8, 9}"});
}

TEST_CASE("the interpreter's gather clamps, and its scatter skips whole windows") {
  Check(
      "gather(a, b), offset_dims={1}, collapsed_slice_dims={}, start_index_map={0}, index_vector_dim=1, "
      "slice_sizes={2}",
      {"s32[4] {1, 2, 3, 4}", "s32[3,1] {{-1}, {1}, {3}}"}, {"s32[3,2] {{1, 2}, {2, 3}, {3, 4}}"});
  Check(
      "gather(a, b), offset_dims={}, collapsed_slice_dims={1}, start_index_map={1}, operand_batching_dims={0}, "
      "start_indices_batching_dims={0}, index_vector_dim=1, slice_sizes={1,1}",
      {"s32[2,3] {{1, 2, 3}, {4, 5, 6}}", "s32[2,1] {{2}, {0}}"}, {"s32[2] {3, 4}"});
  const std::string scatter =
      "scatter(a, b, c), update_window_dims={1}, inserted_window_dims={}, scatter_dims_to_operand_dims={0}, "
      "index_vector_dim=1, to_apply=";
  const Texts operands{"s32[4] {0, 0, 0, 0}", "s32[4,1] {{0}, {3}, {1}, {-1}}",
                       "s32[4,2] {{1, 2}, {3, 4}, {5, 6}, {7, 8}}"};
  Check(scatter + "add", operands, {"s32[4] {1, 7, 6, 0}"}, kAddS32);
  Check(scatter + "last", operands, {"s32[4] {1, 5, 6, 0}"}, Binary("last", "s32", "s32[] copy(y)"));
}

TEST_CASE("the interpreter computes dots and convolutions") {
  Check("dot(a, b), lhs_contracting_dims={0}, rhs_contracting_dims={1}",
        {"s8[2,2] {{100, 2}, {100, 4}}", "s8[1,2] {{3, -1}}"}, {"s32[2,1] {{200}, {2}}"});
  Check("dot(a, a), lhs_batch_dims={1}, rhs_batch_dims={1}, lhs_contracting_dims={0}, rhs_contracting_dims={0}",
        {"f32[2,2] {{1, 2}, {3, 4}}"}, {"f32[2] {10, 20}"});
  Check("dot(a, b), lhs_contracting_dims={0}, rhs_contracting_dims={0}, algorithm=dot_bf16_bf16_f32",
        {"f32[1] {257}", "f32[1] {1}"}, {"f32[] 256"});
  // The input becomes 0 1 0 2 0 3, and the kernel 1 10.
  Check("convolution(a, b), window={size=2 pad=1_0 lhs_dilate=2 rhs_reversal=1}, dim_labels=bf0_oi0->bf0",
        {"f32[1,1,3] {{{1, 2, 3}}}", "f32[1,1,2] {{{10, 1}}}"}, {"f32[1,1,5] {{{10, 1, 20, 2, 30}}}"});
  Check("convolution(a, b), dim_labels=bf_io->bf, feature_group_count=2",
        {"f32[1,2] {{2, 3}}", "f32[1,4] {{1, 2, 3, 4}}"}, {"f32[1,4] {{2, 4, 9, 12}}"});
  Check("convolution(a, b), dim_labels=bf_io->bf, batch_group_count=2",
        {"f32[4,1] {{1}, {2}, {3}, {4}}", "f32[1,2] {{1, 10}}"}, {"f32[2,2] {{1, 30}, {2, 40}}"});
}

TEST_CASE("the interpreter rounds a sum of narrow floats once") {
  const std::string terms = "bf16[5] {256, 1, 1, 1, 1}";
  Check("reduce(a, b), dimensions={0}, to_apply=add", {terms, "bf16[] 0"}, {"bf16[] 260"},
        Binary("add", "bf16", "bf16[] add(x, y)"));
  Check("dot(a, b), lhs_contracting_dims={0}, rhs_contracting_dims={0}", {terms, "bf16[5] {1, 1, 1, 1, 1}"},
        {"bf16[] 260"});
}

TEST_CASE("the interpreter's windows are padded with the initial value") {
  const std::string x = "s32[3] {1, 2, 4}";
  Check("reduce-window(a, b), window={size=2 stride=2 pad=1_0}, to_apply=add", {x, "s32[] 10"}, {"s32[2] {21, 16}"},
        kAddS32);
  Check("reduce-window(a, b), window={size=3 pad=2_0}, to_apply=add", {x, "s32[] 0"}, {"s32[3] {1, 3, 7}"}, kAddS32);
  Check("reduce-window(a, b), window={size=3 pad=0_2}, to_apply=add", {x, "s32[] 0"}, {"s32[3] {7, 6, 4}"}, kAddS32);
  Check("reduce-window(a, b), window={size=3 pad=2_0}, to_apply=add", {x, "s32[] 10"}, {"s32[3] {31, 23, 17}"},
        kAddS32);
  Check("select-and-scatter(a, b, c), window={size=2 pad=1_0}, select=ge, scatter=add",
        {"s32[4] {-1, 5, 5, 2}", "s32[4] {1, 10, 100, 1000}", "s32[] 0"}, {"s32[4] {1, 110, 1000, 0}"},
        kAddS32 + Binary("ge", "s32", "pred[] compare(x, y), direction=GE"));
}

TEST_CASE("the interpreter's sort and top-k keep equal elements in order") {
  Check("sort(a, b), dimensions={0}, to_apply=order", {"s32[4] {2, 1, 2, 1}", "s32[4] {0, 1, 2, 3}"},
        {"s32[4] {1, 1, 2, 2}", "s32[4] {1, 3, 0, 2}"},
        "order { p = s32[] parameter(0)  q = s32[] parameter(1)  r = s32[] parameter(2)  s = s32[] parameter(3) "
        "ROOT c = pred[] compare(p, q), direction=LE }");
  Check("topk(a), k=4, largest=true", {"f32[5] {-0, 3, nan, 0, 3}"}, {"f32[4] {nan, 3, 3, 0}", "s32[4] {2, 1, 4, 3}"});
}

TEST_CASE("the interpreter's factorisations follow LAPACK") {
  Check("cholesky(a), lower=true", {"f64[2,2] {{4, nan}, {2, 10}}"}, {"f64[2,2] {{2, 0}, {1, 3}}"});
  Check("cholesky(a), lower=false", {"f64[2,2] {{1, 2}, {0, 1}}"}, {"f64[2,2] {{nan, nan}, {0, nan}}"});
  Check("triangular-solve(a, b), left_side=false, lower=true, transpose_a=TRANSPOSE",
        {"f64[2,2] {{2, nan}, {1, 4}}", "f64[1,2] {{6, 11}}"}, {"f64[1,2] {{3, 2}}"});
  Check("lu(a)", {"f64[2,2] {{1, 3}, {2, 4}}"}, {"f64[2,2] {{2, 4}, {0.5, 1}}", "s32[2] {1, 1}"});
  CheckNear("qr(a)", {"f64[2,2] {{3, 5}, {4, 0}}"}, {"f64[2,2] {{-5, -3}, {0.5, -4}}", "f64[2] {1.6, 0}"});
  CheckNear("householder-product(a, b)", {"f64[2,2] {{-5, -3}, {0.5, -4}}", "f64[2] {1.6, 0}"},
            {"f64[2,2] {{-0.6, -0.8}, {-0.8, 0.6}}"});
}

TEST_CASE("the interpreter computes Fourier transforms and batch norms") {
  const std::string spectrum = "c128[2] {(6, 0), (-1.5, 0.8660254037844386)}";
  CheckNear("fft(a), fft_type=RFFT, fft_length={3}", {"f64[3] {1, 2, 3}"}, {spectrum});
  CheckNear("fft(a), fft_type=IRFFT, fft_length={3}", {spectrum}, {"f64[3] {1, 2, 3}"});
  CheckNear("fft(a), fft_type=IFFT, fft_length={4}", {"c128[4] {(0, 0), (4, 0), (0, 0), (0, 0)}"},
            {"c128[4] {(1, 0), (0, 1), (-1, 0), (0, -1)}"});
  const std::string x = "f64[2,1] {{1}, {3}}";
  Check("batch-norm-training(a, b, c), epsilon=3, feature_index=1", {x, "f64[1] {4}", "f64[1] {10}"},
        {"f64[2,1] {{8}, {12}}", "f64[1] {2}", "f64[1] {1}"});
  Check("batch-norm-grad(a, b, c, d, e), epsilon=3, feature_index=1",
        {x, "f64[1] {4}", "f64[1] {2}", "f64[1] {1}", "f64[2,1] {{0}, {4}}"},
        {"f64[2,1] {{-3}, {3}}", "f64[1] {2}", "f64[1] {4}"});
}

// These are the known answers of Random123 for a zero key and counter.
TEST_CASE("the interpreter's random bits are Threefry's and Philox's") {
  Check("rng-bit-generator(a), algorithm=rng_three_fry", {"u64[2] {0, 0}"},
        {"u64[2] {0, 1}", Cat("u32[2] {", 0x6b200159U, ", ", 0x99ba4efeU, "}")});
  Check(
      "rng-bit-generator(a), algorithm=rng_philox", {"u64[3] {0, 0, 0}"},
      {"u64[3] {0, 1, 0}", Cat("u32[4] {", 0x6627e8d5U, ", ", 0xe169c58dU, ", ", 0xbc57ac4cU, ", ", 0x9b00dbd8U, "}")});
}

TEST_CASE("the interpreter runs loops and branches, and leaves its arguments alone") {
  const Computation squares = Parse(R"(HloModule m
    more { s = (s32[], s32[4]) parameter(0)  i = s32[] get-tuple-element(s), index=0  n = s32[] constant(4)
           ROOT c = pred[] compare(i, n), direction=LT }
    step { s = (s32[], s32[4]) parameter(0)  i = s32[] get-tuple-element(s), index=0
           x = s32[4] get-tuple-element(s), index=1  q = s32[] multiply(i, i)  r = s32[1] reshape(q)
           y = s32[4] dynamic-update-slice(x, r, i)  one = s32[] constant(1)  j = s32[] add(i, one)
           ROOT t = (s32[], s32[4]) tuple(j, y) }
    ENTRY main { i = s32[] parameter(0)  x = s32[4] parameter(1)  s = (s32[], s32[4]) tuple(i, x)
                 ROOT w = (s32[], s32[4]) while(s), condition=more, body=step })");
  const Tensors arguments{Literal("s32[] 1"), Literal("s32[4] {7, 6, 5, 4}")};
  CHECK(Must(Evaluate(squares, arguments)) == Tensors{Literal("s32[] 4"), Literal("s32[4] {7, 1, 4, 9}")});
  CHECK(arguments[1] == Literal("s32[4] {7, 6, 5, 4}"));

  const std::string branches =
      "flip { x = s32[] parameter(0)  ROOT r = s32[] negate(x) }  twice { x = s32[] parameter(0)  ROOT r = s32[] "
      "add(x, x) }";
  const std::string op = "conditional(a, b, b), branch_computations={flip, twice}";
  Check(op, {"s32[] 0", "s32[] 3"}, {"s32[] -3"}, branches);
  Check(op, {"s32[] -1", "s32[] 3"}, {"s32[] 6"}, branches);
}

TEST_CASE("the interpreter takes a long chain of instructions") {
  Builder builder;
  const Value one = builder.Scalar(Type::kS32, 1);
  Value sum = one;
  for (int i = 0; i < 100'000; ++i) sum = builder.Binary(Opcode::kAdd, sum, one);
  CHECK(Must(Evaluate(builder.Finish(sum), {}))[0].GetInteger(0) == 100'001);
}

TEST_CASE("the interpreter refuses the wrong arguments") {
  const Computation program = Parse("x = f32[2] parameter(0)");
  CHECK(ErrorOf(Evaluate(program, {})) == "the model takes 1 inputs, but got 0");
  CHECK(ErrorOf(Evaluate(program, Tensors{Literal("s32[2] {1, 2}")})) ==
        "input 0 is s32[2], but the model takes f32[2]");
}

}  // namespace
}  // namespace hlofarm::compiler::one_op
