// Tests the CPU's inline math functions against long double.
#include <catch2/catch.hpp>
#include <cmath>
#include <numbers>
#include <random>

#include "tests/support/compiled.h"
#include "tests/support/status.h"

namespace hlofarm::backends {
namespace {

using Exact = long double;

constexpr int64_t kSamples = 100'003;

struct Function {
  std::string op;
  Exact (*unary)(Exact);
  double allowed;  // In units in the last place.
  Exact (*binary)(Exact, Exact) = nullptr;
};

const std::vector<Function> kFunctions = {{"exponential", expl, 2},
                                          {"exponential-minus-one", expm1l, 3},
                                          {"log", logl, 2},
                                          {"log-plus-one", log1pl, 2},
                                          {"logistic", [](Exact x) { return 1 / (1 + expl(-x)); }, 4},
                                          {"sinh", sinhl, 3},
                                          {"cosh", coshl, 2},
                                          {"tanh", tanhl, 4},
                                          {"asinh", asinhl, 3},
                                          {"acosh", acoshl, 3},
                                          {"atanh", atanhl, 3},
                                          {"sine", sinl, 2},
                                          {"cosine", cosl, 2},
                                          {"tan", tanl, 4},
                                          {"asin", asinl, 4},
                                          {"acos", acosl, 4},
                                          {"atan", atanl, 3},
                                          {"cbrt", cbrtl, 2},
                                          {"erf", erfl, 3},
                                          {"erfc", erfcl, 8},
                                          {"lgamma", lgammal, 8},
                                          {"atan2", nullptr, 3, atan2l},
                                          {"power", nullptr, 2, powl},
                                          {"remainder", nullptr, 0, fmodl}};

std::vector<Tensor> TwoVectors(Type type, int64_t size) {
  return {Tensor(Shape{type, {size}}), Tensor(Shape{type, {size}})};
}

// Starts with every pair of special values. The rest are from the whole range, from where functions change their method
// or overflow, and from next to their zeros.
std::vector<Tensor> Arguments(Type type) {
  const bool is_f64 = type == Type::kF64;
  std::vector<double> specials{0, 0.5, 1, 2, 3, 10, 0x1p23, 0x1p53, 0x1p-149, 0x1p-1074, INFINITY, NAN};
  specials.push_back(is_f64 ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max());
  for (const double special : std::vector(specials)) specials.push_back(-special);
  std::vector<Tensor> arguments = TwoVectors(type, kSamples);
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): a failure should replay.
  const auto unit = [&] { return static_cast<double>(random() >> 11) * 0x1p-52 - 1; };
  const auto draw = [&]() -> double {
    const double limit = is_f64 ? 1075 : 150;
    switch (random() % 8) {
      case 0: return unit() * std::exp2(limit * unit());
      case 1: return unit() * std::exp2(26 * unit());
      case 2: return unit() * limit * std::numbers::ln2;
      case 3: return std::round(3 * unit()) + unit() * std::exp2(25 * unit() - 25);
      case 4: return std::round(std::exp2(12 * unit() + 12)) * (std::numbers::pi / 2);
      case 5: return unit() * 30;
      default: return unit() * 2.5;
    }
  };
  const int64_t count = std::ssize(specials);
  for (int64_t i = 0; i < kSamples; ++i) {
    const bool is_special = i < count * count;
    const double x = is_special ? specials[i / count] : draw();
    // Some powers come close to overflowing.
    const double y = i % 4 == 0 ? unit() * (is_f64 ? 1075 : 150) / std::log2(std::abs(x)) : draw();
    arguments[0].SetDouble(i, x);
    arguments[1].SetDouble(i, is_special ? specials[i % count] : y);
  }
  return arguments;
}

double UnitsBetween(Type type, Exact want, double got) {
  if (std::isnan(want) || std::isnan(got)) return std::isnan(want) && std::isnan(got) ? 0 : INFINITY;
  if (std::signbit(want) != std::signbit(got)) return INFINITY;
  const int bias = (1 << (Info(type).exponent_bits - 1)) - 1;
  // An infinity counts as the number after the largest.
  const Exact limit = std::ldexp(Exact{1}, bias + 1);
  const Exact size = std::min(std::abs(want), limit);
  const int exponent = std::clamp(std::ilogb(size), 1 - bias, bias) - Info(type).mantissa_bits;
  if (std::isinf(want) != std::isinf(got) && (std::isinf(want) || size < limit / 2)) return INFINITY;
  return static_cast<double>(std::ldexp(std::abs(size - std::min<Exact>(std::abs(got), limit)), -exponent));
}

// `last` is the text of the instructions that follow the parameters x and y.
Tensor Run(const std::string& last, const std::vector<Tensor>& arguments, const options::Target& target,
           const std::string& config = "") {
  const std::string shape = arguments[0].shape().ToString();
  const std::string text = Cat("x = ", shape, " parameter(0)  y = ", shape, " parameter(1)  ", last);
  const artifact::Artifact artifact =
      Must(CompileInProcess(WholeModule(text), {.target = target}, ConfigStartingWith(config)));
  return Must(RunArtifact(artifact, arguments))[0];
}

void CheckBound(const Tensor& actual, const std::vector<Tensor>& arguments, double allowed,
                const std::function<Exact(int64_t)>& expected) {
  double worst = 0;
  std::string where;
  for (int64_t i = 0; i < actual.shape().Count(); ++i) {
    const double error = UnitsBetween(actual.type(), expected(i), actual.GetDouble(i));
    if (error <= worst) continue;
    worst = error;
    where = Cat(arguments[0].GetDouble(i), " and ", arguments[1].GetDouble(i), " give ", actual.GetDouble(i));
  }
  CAPTURE(where);
  CHECK(worst <= allowed);
}

TEST_CASE("each math function keeps its bound, with and without fused multiply-adds, at any vector width") {
  const Type type = GENERATE(Type::kF32, Type::kF64);
  const std::vector<Tensor> arguments = Arguments(type);
  for (const Function& function : kFunctions) {
    CAPTURE(function.op, Name(type));
    std::vector<Exact> expected;
    for (int64_t i = 0; i < kSamples; ++i) {
      const Exact x = arguments[0].GetDouble(i);
      expected.push_back(function.unary ? function.unary(x) : function.binary(x, arguments[1].GetDouble(i)));
    }
    const std::string last =
        Cat("z = ", arguments[0].shape().ToString(), " ", function.op, function.unary ? "(x)" : "(x, y)");
    const Tensor actual = Run(last, arguments, TargetNamed("cpu"));
    for (const Tensor& result : {actual, Run(last, arguments, TargetNamed("cpu:x86-64"))})
      CheckBound(result, arguments, function.allowed, [&](int64_t i) { return expected[i]; });
    const Tensor other_width = Run(last, arguments, TargetNamed("cpu"), "lanes=16");
    int64_t different = 0;
    for (int64_t i = 0; i < kSamples; ++i)
      different += !std::isnan(expected[i]) && other_width.GetBits(i) != actual.GetBits(i) ? 1 : 0;
    CHECK(different == 0);
  }
}

TEST_CASE("a power that the type can hold is exact") {
  const Type type = GENERATE(Type::kF32, Type::kF64);
  constexpr int64_t kBases = 200, kExponents = 54;
  std::vector<Tensor> arguments = TwoVectors(type, kBases * kExponents);
  std::vector<Exact> expected;
  for (int64_t base = 1; base <= kBases; ++base) {
    for (int64_t exponent = 0; exponent < kExponents; ++exponent) {
      const bool fits = powl(base, exponent) <= std::ldexp(2.0, Info(type).mantissa_bits);
      arguments[0].SetDouble(std::ssize(expected), -static_cast<double>(base));
      arguments[1].SetDouble(std::ssize(expected), fits ? exponent : 1);
      expected.push_back(powl(-base, fits ? exponent : 1));
    }
  }
  const Tensor actual =
      Run(Cat("z = ", arguments[0].shape().ToString(), " power(x, y)"), arguments, TargetNamed("cpu"));
  CheckBound(actual, arguments, 0, [&](int64_t i) { return expected[i]; });
}

TEST_CASE("a power with a constant exponent keeps the bound and the special cases") {
  const Type type = GENERATE(Type::kF32, Type::kF64);
  const std::vector<Tensor> arguments = Arguments(type);
  const std::string shape = arguments[0].shape().ToString();
  for (const double exponent : {0.5, -0.5, 1.5, -1.0, 3.0}) {
    CAPTURE(Name(type), exponent);
    const std::string last = Cat("c = ", Name(type), "[] constant(", exponent, ")  e = ", shape,
                                 " broadcast(c), dimensions={}  z = ", shape, " power(x, e)");
    CheckBound(Run(last, arguments, TestTarget()), arguments, 2,
               [&](int64_t i) { return powl(arguments[0].GetDouble(i), exponent); });
  }
}

}  // namespace
}  // namespace hlofarm::backends
