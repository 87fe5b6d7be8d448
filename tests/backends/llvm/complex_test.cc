// Tests generated complex math over the whole range of its inputs.
#include <catch2/catch.hpp>
#include <complex>

#include "compiler/interpreter/interpreter.h"
#include "tests/support/compiled.h"
#include "tests/support/programs.h"

namespace hlofarm::backends {
namespace {

struct Format {
  Type type;
  double tolerance;
  double least;  // Below this, a result has too few digits to check.
  // They include denormals, arguments at which exp overflows before the result does, and the largest numbers.
  std::vector<double> sizes;
};

const Format kFormats[] = {
    {Type::kC64,
     2e-6,
     1e-37,
     {1e-44, 1e-38, 1e-30, 1e-20, 1e-7, 1e-3, 0.7, 1, 1.5707964, 3, 50, 89, 89.6, 104, 185, 1e5, 1e20, 2e38, 3.4e38}},
    {Type::kC128,
     4e-15,
     1e-307,
     {1e-323, 1e-308, 1e-200, 1e-160, 1e-17, 1e-3, 0.7, 1, 1.5707963267948966, 3, 50, 710, 710.6, 745, 1440, 1e5, 1e160,
      1e308, 1.79e308}},
};

Tensor Grid(const Format& format) {
  std::vector<double> parts = format.sizes;
  for (const double size : format.sizes) parts.push_back(-size);
  const int64_t count = std::ssize(parts);
  Tensor grid(Shape{format.type, {count * count}});
  for (int64_t i = 0; i < count * count; ++i) grid.SetComplex(i, {parts[i / count], parts[i % count]});
  return grid;
}

// A part that is finite must be right, even where the other overflows.
bool IsRight(std::complex<double> actual, std::complex<double> expected, const Format& format) {
  const auto finite_size = [](double part) { return std::isfinite(part) ? std::abs(part) : 0; };
  const double size = std::max({finite_size(expected.real()), finite_size(expected.imag()), format.least});
  const auto is_right = [&](double a, double e) {
    return !std::isfinite(e) || std::abs(e) > format.sizes.back() || std::abs(a - e) <= format.tolerance * size;
  };
  return is_right(actual.real(), expected.real()) && is_right(actual.imag(), expected.imag());
}

void CheckAccuracy(const std::string& text, const Tensor& z, const Format& format) {
  const Tensor expected = Must(compiler::Evaluate(Parse(text), std::span(&z, 1)))[0];
  const Tensor actual = RunOne(Compile(text), z);
  const bool is_quotient = text.find("divide") != std::string::npos;
  for (int64_t i = 0; i < z.shape().Count(); ++i) {
    const std::complex<double> wanted = expected.GetComplex(i);
    // A quotient is accurate relative to its modulus, so one part that overflows excuses the other.
    if (is_quotient && !std::isfinite(std::abs(wanted))) continue;
    CAPTURE(text, z.GetComplex(i), actual.GetComplex(i), wanted);
    REQUIRE(IsRight(actual.GetComplex(i), wanted, format));
  }
}

TEST_CASE("complex functions are accurate wherever their result is finite") {
  const Format& format = kFormats[GENERATE(0, 1)];
  const std::string op =
      GENERATE("sqrt(z)", "rsqrt(z)", "cbrt(z)", "sign(z)", "exponential(z)", "exponential-minus-one(z)", "log(z)",
               "log-plus-one(z)", "sine(z)", "cosine(z)", "tan(z)", "sinh(z)", "cosh(z)", "tanh(z)", "asin(z)",
               "acos(z)", "atan(z)", "asinh(z)", "acosh(z)", "atanh(z)", "divide(z, w)", "divide(w, z)");
  const Tensor z = Grid(format);
  const std::string shape = z.shape().ToString();
  const int64_t count = z.shape().Count();
  // w is z in another order, so that quotients meet all sizes.
  const std::string part = Cat(Name(format.type), "[");
  const std::string text = Cat("z = ", shape, " parameter(0)  a = ", part, "41] slice(z), slice={[0:41]}  b = ", part,
                               count - 41, "] slice(z), slice={[41:", count, "]}  w = ", shape,
                               " concatenate(b, a), dimensions={0}  y = ", shape, " ", op);
  CheckAccuracy(text, z, format);
}

TEST_CASE("a quotient by a real array is as accurate, and needs no cases") {
  const Format& format = kFormats[GENERATE(0, 1)];
  const Tensor z = Grid(format);
  const std::string shape = z.shape().ToString();
  const std::string text =
      Cat("z = ", shape, " parameter(0)  r = ", z.shape().WithType(RealType(format.type)).ToString(),
          " imag(z)  w = ", shape, " convert(r)  y = ", shape, " divide(z, w)");
  CheckAccuracy(text, z, format);
  const artifact::Artifact artifact = Compile(text);
  CHECK(std::ranges::count(artifact.computations.at(0).ops, "select") == 0);
}

TEST_CASE("a c64 power stays accurate where its logarithm is large") {
  const Tensor z = Grid(kFormats[0]);
  const std::string shape = z.shape().ToString();
  CheckAccuracy(Cat("z = ", shape, " parameter(0)  c = c64[] constant((0.75, 1.5))  w = ", shape,
                    " broadcast(c), dimensions={}  y = ", shape, " power(z, w)"),
                z, kFormats[0]);
}

}  // namespace
}  // namespace hlofarm::backends
