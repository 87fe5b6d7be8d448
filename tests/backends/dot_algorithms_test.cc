// Tests the precision that each dot algorithm promises.
#include <catch2/catch.hpp>

#include "tests/support/compiled.h"
#include "tests/support/programs.h"

namespace hlofarm::backends {
namespace {

TEST_CASE("each dot algorithm keeps the bits that it promises, and no more") {
  const auto multiply = [](std::string_view algorithm, double x, double y) {
    Tensor pair(Shape{Type::kF32, {2, 1}});
    pair.SetDouble(0, x);
    pair.SetDouble(1, y);
    const std::string text =
        Cat("a = f32[2,1] parameter(0)  d = f32[2,2] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={1}, "
            "algorithm=dot_",
            algorithm);
    return RunOne(Compile(text), pair).GetDouble(1);
  };
  const double x = 1 + 0x1p-8 + 0x1p-10 + 0x1p-20;
  CHECK(multiply("bf16_bf16_f32", x, 1) == 1 + 0x1p-7);
  CHECK(multiply("tf32_tf32_f32", x, 1) == x - 0x1p-20);
  CHECK(multiply("bf16_bf16_f32_x3", x, 1) == x - 0x1p-20);
  CHECK(multiply("bf16_bf16_f32_x3", 1 + 0x1p-8, 1 + 0x1p-8) == 1 + 0x1p-7);
  CHECK(multiply("bf16_bf16_f32_x6", 1 + 0x1p-8, 1 + 0x1p-8) == 1 + 0x1p-7 + 0x1p-16);
  for (const char* algorithm : {"bf16_bf16_f32_x6", "bf16_bf16_f32_x9", "tf32_tf32_f32_x3", "f32_f32_f32"}) {
    CAPTURE(algorithm);
    CHECK(multiply(algorithm, x, 1) == x);
    CHECK(multiply(algorithm, -INFINITY, 1) == -INFINITY);
    CHECK(std::isnan(multiply(algorithm, INFINITY, 0)));
  }
}

TEST_CASE("a dot algorithm takes any storage types, as the gradient of JAX's attention needs") {
  const auto [lhs, rhs, result, algorithm] = GENERATE(table<std::string, std::string, std::string, std::string>({
      {"f32", "bf16", "f32", "bf16_bf16_f32"},
      {"bf16", "f32", "bf16", "bf16_bf16_f32"},
      {"f32", "f16", "f32", "f16_f16_f32"},
      {"bf16", "bf16", "f32", "tf32_tf32_f32"},
      {"f64", "f32", "f64", "bf16_bf16_f32_x6"},
      {"f16", "f32", "f32", "f32_f32_f32"},
      {"f32", "f32", "f32", "f64_f64_f64"},
      {"s64", "s64", "s64", "tf32_tf32_f32"},
  }));
  CompileAndCheck(
      Cat("a = ", lhs, "[32,48] parameter(0)  b = ", rhs, "[48,16] parameter(1)  d = ", result,
          "[32,16] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}, algorithm=dot_", algorithm),
      result == "bf16" ? 0x1p-7 : 2e-5);
}

TEST_CASE("split dots are as exact as their algorithms promise, and no more") {
  constexpr int kCount = 64;
  Tensor x(Shape{Type::kF32, {kCount, 1}});
  for (int i = 0; i < kCount; ++i) x.SetDouble(i, 1 + std::fmod(i * 0.6180339887, 1.0));
  const auto worst_error = [&](std::string_view attribute) {
    const Tensor products = RunOne(Compile(Cat("a = f32[64,1] parameter(0)  d = f32[64,64] dot(a, a), "
                                               "lhs_contracting_dims={1}, rhs_contracting_dims={1}, ",
                                               attribute)),
                                   x);
    double worst = 0;
    for (int i = 0; i < kCount * kCount; ++i)
      worst = std::max(worst, std::abs(products.GetDouble(i) / x.GetDouble(i / kCount) / x.GetDouble(i % kCount) - 1));
    return worst;
  };
  CHECK(worst_error("algorithm=dot_bf16_bf16_f32_x3") < 0x1p-13);
  CHECK(worst_error("algorithm=dot_bf16_bf16_f32_x3") > 0x1p-17);
  CHECK(worst_error("algorithm=dot_bf16_bf16_f32_x6") < 0x1p-20);
  CHECK(worst_error("algorithm=dot_bf16_bf16_f32_x9") < 0x1p-22);
}

TEST_CASE("a split dot treats infinities and NaN as a plain one does") {
  const std::string attribute = GENERATE("algorithm=dot_bf16_bf16_f32_x3", "algorithm=dot_bf16_bf16_f32_x9",
                                         "algorithm=dot_f32_f32_f32", "operand_precision={highest,highest}");
  const artifact::Artifact sum =
      Compile(Cat("a = f32[1,2] parameter(0)  one = f32[] constant(1)  b = f32[2,1] broadcast(one), dimensions={}",
                  "  d = f32[1,1] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}, ", attribute));
  const auto add = [&](double x, double y) {
    Tensor pair(Shape{Type::kF32, {1, 2}});
    pair.SetDouble(0, x);
    pair.SetDouble(1, y);
    return RunOne(sum, pair).GetDouble(0);
  };
  CAPTURE(attribute);
  CHECK(add(INFINITY, 1) == INFINITY);
  CHECK(std::isnan(add(INFINITY, -INFINITY)));
  CHECK(std::isnan(add(NAN, 1)));
  if (!attribute.ends_with("x3")) CHECK(add(1 + 0x1p-20, 0) == 1 + 0x1p-20);
}

}  // namespace
}  // namespace hlofarm::backends
