// Generated math and conversions, over the whole range of their inputs.
#include <bit>
#include <catch2/catch.hpp>
#include <cmath>

#include "compiler/interpreter/interpreter.h"
#include "tests/support/compiled.h"
#include "tests/support/programs.h"

namespace hlofarm {
namespace {

// Every pattern of a narrow type. Of a wider one, every pattern of the top 16 bits with several tails.
Tensor Patterns(Type type) {
  const int low_bits = std::max(BitWidth(type) - 16, 0);
  const uint64_t ones = (uint64_t{1} << low_bits) - 1;
  const std::vector<uint64_t> tails{0,        1 & ones, ones / 2, (ones / 2 + 1) & ones, (ones / 2 + 2) & ones,
                                    ones / 3, ones};
  const int64_t heads = int64_t{1} << (BitWidth(type) - low_bits);
  Tensor patterns(Shape{type, {heads * (low_bits == 0 ? 1 : std::ssize(tails))}});
  for (int64_t index = 0; index < patterns.shape().Count(); ++index) {
    patterns.SetBits(index, static_cast<uint64_t>(index % heads) << low_bits | tails[index / heads]);
  }
  return patterns;
}

struct Outcome {
  Tensor expected;
  Tensor actual;
};

Outcome Apply(std::string_view op, const Tensor& input, Type result) {
  const std::string text = Cat("x = ", input.shape().ToString(),
                               " parameter(0)  y = ", input.shape().WithType(result).ToString(), " ", op, "(x)");
  return {Must(Evaluate(Parse(text), std::span(&input, 1)))[0], RunOne(Compile(text), input)};
}

TEST_CASE("vector math is within a few units in the last place, in the tails too") {
  const auto [op, allowed] = GENERATE(table<std::string, double>({{"exponential", 2},
                                                                  {"exponential-minus-one", 3},
                                                                  {"log", 2},
                                                                  {"log-plus-one", 4},
                                                                  {"tanh", 4},
                                                                  {"logistic", 4},
                                                                  {"erf", 3},
                                                                  {"erfc", 8}}));
  const Tensor input = Patterns(Type::kF32);
  const auto [expected, actual] = Apply(op, input, Type::kF32);
  double worst = 0;
  double worst_input = 0;
  for (int64_t index = 0; index < input.shape().Count(); ++index) {
    const double want = expected.GetDouble(index);
    const double got = actual.GetDouble(index);
    if ((std::isnan(want) && std::isnan(got)) || expected.GetBits(index) == actual.GetBits(index)) continue;
    const double unit = std::ldexp(1.0, std::max(std::ilogb(want), -126) - 23);
    const double error =
        std::isfinite(want - got) && std::signbit(want) == std::signbit(got) ? std::abs(want - got) / unit : INFINITY;
    if (error > worst) std::tie(worst, worst_input) = std::pair(error, input.GetDouble(index));
  }
  CAPTURE(op, worst_input);
  CHECK(worst <= allowed);
}

TEST_CASE("each dot algorithm keeps the bits that it promises, and no more") {
  const auto product = [](std::string_view algorithm, double x, double y) {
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
  CHECK(product("bf16_bf16_f32", x, 1) == 1 + 0x1p-7);
  CHECK(product("tf32_tf32_f32", x, 1) == x - 0x1p-20);
  CHECK(product("bf16_bf16_f32_x3", x, 1) == x - 0x1p-20);
  CHECK(product("bf16_bf16_f32_x3", 1 + 0x1p-8, 1 + 0x1p-8) == 1 + 0x1p-7);
  CHECK(product("bf16_bf16_f32_x6", 1 + 0x1p-8, 1 + 0x1p-8) == 1 + 0x1p-7 + 0x1p-16);
  for (const char* algorithm : {"bf16_bf16_f32_x6", "bf16_bf16_f32_x9", "tf32_tf32_f32_x3", "f32_f32_f32"}) {
    CAPTURE(algorithm);
    CHECK(product(algorithm, x, 1) == x);
    CHECK(product(algorithm, -INFINITY, 1) == -INFINITY);
    CHECK(std::isnan(product(algorithm, INFINITY, 0)));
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

TEST_CASE("split products are as exact as their algorithms promise, and no more") {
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
  const Artifact sum =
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

TEST_CASE("conversions are exactly the interpreter's") {
  std::vector<std::pair<Type, Type>> pairs{{Type::kF64, Type::kBF16},     {Type::kF64, Type::kF16},
                                           {Type::kF64, Type::kF8E4M3FN}, {Type::kS32, Type::kBF16},
                                           {Type::kU64, Type::kBF16},     {Type::kS64, Type::kBF16}};
  for (const TypeInfo& info : AllTypes()) {
    if (IsComplex(info.type) || info.type == Type::kF32) continue;
    pairs.emplace_back(Type::kF32, info.type);
    pairs.emplace_back(info.type, Type::kF32);
  }
  for (const auto& [from, to] : pairs) {
    const Tensor input = Patterns(from);
    const auto [expected, actual] = Apply("convert", input, to);
    int64_t wrong = 0;
    double example = 0;
    for (int64_t index = 0; index < input.shape().Count(); ++index) {
      const bool both_nan = std::isnan(expected.GetDouble(index)) && std::isnan(actual.GetDouble(index));
      if (both_nan || expected.GetBits(index) == actual.GetBits(index)) continue;
      ++wrong;
      example = input.GetDouble(index);
    }
    CAPTURE(Name(from), Name(to), example);
    CHECK(wrong == 0);
  }
}

}  // namespace
}  // namespace hlofarm
