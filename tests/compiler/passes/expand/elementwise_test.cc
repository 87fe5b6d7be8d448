// Expansions of special functions, and the splitting of complex values.
#include <array>

#include "compiler/ir/builder.h"
#include "tests/compiler/passes/expand/expand_check.h"

namespace hlofarm::compiler::one_op {
namespace {

void CheckElementwise(std::string_view op, const Tensors& operands, double tolerance, double floor = 0) {
  CheckLowering(Cat(operands[0].shape().ToString(), " ", op, operands.size() == 1 ? "(a)" : "(a, b)"), operands, "",
                tolerance, floor);
}

TEST_CASE("special functions expand to the precision of their type") {
  for (const std::string_view type : {"f32", "f64"}) {
    const double tolerance = Tolerance(type);
    const auto within = [&](double low, double high) { return Random(type, {300}, low, high); };
    const Tensor edges = Literal(Cat(type, "[9] {0, -0, 1, -1, 2, 1e-30, inf, -inf, nan}"));
    for (const Tensor& x : {within(-25, 25), within(25, 1e4), edges}) CheckElementwise("bessel-i1e", {x}, tolerance);
    for (const Tensor& x : {within(-9, 9), within(9, 1e6), edges}) CheckElementwise("digamma", {x}, tolerance, 1);
    for (const Tensor& x : {within(-1, 1), within(0.99, 1), within(1 - 1e-6, 1), within(1 - 1e-10, 1),
                            within(1 - 1e-14, 1), within(0, 0.02), edges}) {
      CheckElementwise("erf-inv", {x}, tolerance);
    }
    CheckElementwise("zeta", {within(1, 12), within(0, 30)}, tolerance);
    for (const double s : {2, 4, 10}) CheckElementwise("zeta", {within(s, s), within(-12, 0)}, tolerance);
    CheckElementwise("zeta", {within(12, 30), within(0.1, 8)}, tolerance);
    CheckElementwise("zeta",
                     {Literal(Cat(type, "[9] {1, 0.5, 2, 3, 2.5, 4, 3, inf, 2}")),
                      Literal(Cat(type, "[9] {2, 2, -3, -3, -0.5, -70.25, -2.75, 1, inf}"))},
                     tolerance);
    CheckElementwise(
        "polygamma",
        {Literal(Cat(type, "[7] {0, 1, 2, 3, 6, 1.5, -1}")), Literal(Cat(type, "[7] {3, 0.1, 7, -1.25, 2, 1, 1}"))},
        tolerance);
  }
  CheckElementwise("erf-inv", {Random("bf16", {100})}, 1.0 / 128);
}

TEST_CASE("next-after expands for every pattern of the 8-bit floats") {
  for (const TypeInfo& info : AllTypes()) {
    if (!IsFloat(info.type)) continue;
    Tensor from(Shape{info.type, {256}});
    for (uint64_t i = 0; i < 256; ++i) from.SetBits(i, i << (info.bits - 8));
    for (const double target : {-1.0, 0.0, 2.0}) {
      CheckElementwise("next-after", {from, Random(info.name, {256}, target, target)}, 0);
    }
  }
}

TEST_CASE("every element-wise op on complex numbers splits") {
  for (const std::string_view type : {"c64", "c128"}) {
    for (const OpInfo& info : AllOps()) {
      if ((info.kinds & kOnComplex) == 0 || !Has(info.opcode, kElementwise) || info.operands > 2) continue;
      if (info.opcode == Opcode::kCompare || info.opcode == Opcode::kConvert) continue;
      for (const double scale : {1e-6, 2.0, 40.0}) {
        // At a small scale the result would be within rounding of its jump from -pi to pi.
        if (info.opcode == Opcode::kAtan2 && scale < 1) continue;
        INFO(info.hlo_name << " of " << type << " up to " << scale);
        const Tensors operands{Random(type, {100}, -scale, scale), Random(type, {100})};
        Builder builder;
        const Value a = builder.Parameter(operands[0].shape());
        const Value b = builder.Parameter(operands[1].shape());
        const Value result = info.operands == 1 ? builder.Unary(info.opcode, a) : builder.Binary(info.opcode, a, b);
        CheckLowering(builder.Finish(result), operands, Tolerance(type), info.opcode == Opcode::kAtan2 ? 1 : 0);
      }
    }
  }
}

TEST_CASE("split complex ops keep to their branch cuts and do not overflow early") {
  const Tensor cuts =
      Literal("c64[9] {(-2, 0), (-2, -0), (2, 0), (2, -0), (0, 2), (-0, 2), (0, 0), (3e30, -4e30), (3e-30, 4e-30)}");
  for (const std::string_view op :
       {"sqrt", "log", "log-plus-one", "asin", "acos", "acosh", "asinh", "atan", "atanh", "sign", "tanh"}) {
    CheckElementwise(op, {cuts}, Tolerance("c64"));
  }
  CheckElementwise("divide", {cuts, cuts}, Tolerance("c64"));
  CheckElementwise("power", {Literal("c64[3] {(0, 0), (0, 0), (1, 0)}"), Literal("c64[3] {(0, 0), (2, 0), (inf, 0)}")},
                   0);
  CheckLowering("f32[3] abs(a)", {Literal("c64[3] {(3e30, 4e30), (0, 0), (nan, inf)}")}, "", 1e-6, 0);
}

TEST_CASE("converting a complex number to pred ignores its imaginary part") {
  const Tensors z{Literal("c64[4] {(0, 1), (2, 0), (-0, nan), (nan, 0)}")};
  const Computation convert = Program("pred[4] convert(a)", z);
  CHECK(Must(Evaluate(convert, z))[0] == Literal("pred[4] {false, true, false, true}"));
  CheckLowering(convert, z);
}

TEST_CASE("a complex dot is one real dot in every layout, unless it is small") {
  const auto dots_for = [](const std::string& text, const Tensors& operands) {
    CheckLowering(text, operands, "", 1e-5);
    return Lowered(Program(text, operands)).Count(Opcode::kDot);
  };
  for (const auto& [m, n, k] : {std::array{40, 3, 14}, {3, 40, 14}, {1, 30, 20}, {30, 1, 20}, {3, 2, 50}, {4, 5, 6}}) {
    for (int layout = 0; layout < 4; ++layout) {
      const bool lhs_transposed = layout % 2 == 1;
      const bool rhs_transposed = layout / 2 == 1;
      const std::string text =
          Cat("c64[2,", m, ",", n, "] dot(a, b), lhs_batch_dims={0}, rhs_batch_dims={1}, ", "lhs_contracting_dims={",
              lhs_transposed ? 1 : 2, "}, rhs_contracting_dims={", rhs_transposed ? 2 : 0, "}");
      CHECK(dots_for(text, {Random("c64", lhs_transposed ? Dims{2, k, m} : Dims{2, m, k}),
                            Random("c64", rhs_transposed ? Dims{n, 2, k} : Dims{k, 2, n})}) == (k == 6 ? 4 : 1));
    }
  }
  CHECK(dots_for("c128[7,2,3,2] dot(a, b), lhs_contracting_dims={3,1}, rhs_contracting_dims={0,2}",
                 {Random("c64", {7, 4, 2, 5}), Random("c64", {5, 3, 4, 2})}) == 1);
}

TEST_CASE("complex values split through conversions, dots, bodies and loops") {
  const Tensor z = Random("c64", {3, 3}, -9, 9);
  for (const std::string_view type : {"pred", "s8", "f64", "c128"}) {
    CheckLowering(Cat(type, "[3,3] convert(a)"), {z});
    CheckLowering("c64[3] convert(a)", {Random(type, {3}, 0, 2)});
  }
  CheckLowering("c64[2,3] iota(), iota_dimension=1", {});
  CheckLowering("c64[3,3,2] bitcast-convert(a)", {Random("c128", {3, 3})}, "", 1e-30);
  CheckLowering("pred[3,3] compare(a, b), direction=LE", {z, Random("c64", {3, 3}, -9, 9)});
  CheckLowering("c64[3,3] clamp(a, b, c)", {Random("c64", {}, -5, 0), z, Random("c64", {}, 0, 5)});
  CheckLowering("c64[4,3] pad(a, b), padding=1_0x0_0", {z, Random("c64", {})});
  for (const std::string_view operands : {"(a, a)", "(a, b)", "(b, a)"}) {
    CheckLowering(Cat("c64[3,3] dot", operands, ", lhs_contracting_dims={1}, rhs_contracting_dims={0}"),
                  {z, Random("f32", {3, 3})}, "", 1e-5);
  }
  for (const std::string_view combiner : {"add", "multiply"}) {
    const std::string body = Binary("combine", "c64", Cat("c64[] ", combiner, "(x, y)"));
    CheckLowering("c64[3] reduce(a, b), dimensions={0}, to_apply=combine", {z, Random("c64", {})}, body, 1e-5);
    CheckLowering(
        "c64[3,3] scatter(a, b, a), update_window_dims={1}, inserted_window_dims={0}, "
        "scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=combine",
        {z, Literal("s32[3,1] {{2}, {0}, {2}}")}, body, 1e-5);
  }
  CheckLowering("c64[] while(a), condition=small, body=square", {Literal("c64[] (1, 1)")}, R"(
    small { z = c64[] parameter(0)  r = f32[] abs(z)  n = f32[] constant(100)  ROOT c = pred[] compare(r, n), direction=LT }
    square { z = c64[] parameter(0)  ROOT s = c64[] multiply(z, z) })");
}

}  // namespace
}  // namespace hlofarm::compiler::one_op
