// Tests the kernels of running totals.
#include <catch2/catch.hpp>
#include <random>

#include "tests/support/compiled.h"
#include "tests/support/cuda_emulator.h"
#include "tests/support/programs.h"
// The emulator must come first.
#include "backends/scan/scan.cuh"

namespace hlofarm::backends {
namespace {

// In these bodies of a and b, # stands for the scalar type. The first keeps the latest element that is not 0.
constexpr char kLatest[] =
    "zero = # constant(0)  p = pred[] compare(b, zero), direction=EQ  ROOT c = # select(p, a, b)";
constexpr char kLogAddExp[] = R"(m = # maximum(a, b)  d = # subtract(a, b)  p = pred[] compare(d, d), direction=NE
    s = # add(a, b)  e = # abs(d)  n = # negate(e)  x = # exponential(n)  l = # log-plus-one(x)  t = # add(m, l)
    ROOT c = # select(p, s, t))";

std::string Plain(std::string_view op) { return Cat("ROOT c = # ", op, "(a, b)"); }

// Returns the running total of [outer, length, inner] along its middle dimension.
std::string Program(const Shape& shape, bool backward, std::string_view body) {
  return absl::StrReplaceAll(
      Cat("HloModule test\nbody { a = # parameter(0)  b = # parameter(1)  ", body, " }\nENTRY e { x = $ parameter(0)",
          "  ROOT y = $ running-total(x), dimensions={1}, is_reverse=", backward ? "true" : "false",
          ", to_apply=body }"),
      {{"#", Cat(Name(shape.type), "[]")}, {"$", shape.ToString()}});
}

void CheckScan(const Shape& shape, bool backward, std::string_view body, double tolerance = 0) {
  const std::string text = Program(shape, backward, body);
  INFO(text);
  CHECK(CompileAndCheck(text, tolerance).computations.at(0).choice.winner.backend == "scan");
}

TEST_CASE("running totals keep their order along any axis", "[scan]") {
  const Dims dims = GENERATE(Dims{70, 17, 1}, Dims{3, 1000, 1}, Dims{1, 140'003, 1}, Dims{5, 300, 2},
                             Dims{1, 50'000, 3}, Dims{2, 40, 37}, Dims{1, 1100, 131}, Dims{1, 20, 1030});
  const bool backward = GENERATE(false, true);
  CheckScan({Type::kS32, dims}, backward, Plain("add"));
  CheckScan({Type::kS8, dims}, backward, kLatest);
}

TEST_CASE("running totals take the usual bodies and types", "[scan]") {
  using enum Type;
  const auto [type, body, tolerance] = GENERATE(table<Type, std::string, double>({{kF32, Plain("add"), 2e-5},
                                                                                  {kF64, Plain("add"), 1e-12},
                                                                                  {kBF16, Plain("add"), 0x1p-7},
                                                                                  {kF16, Plain("add"), 0x1p-10},
                                                                                  {kF32, Plain("multiply"), 1e-6},
                                                                                  {kF32, Plain("maximum"), 0},
                                                                                  {kBF16, Plain("minimum"), 0},
                                                                                  {kF32, kLogAddExp, 2e-5},
                                                                                  {kS64, Plain("add"), 0},
                                                                                  {kU8, Plain("add"), 0},
                                                                                  {kS16, Plain("multiply"), 0},
                                                                                  {kU32, Plain("minimum"), 0},
                                                                                  {kU16, Plain("and"), 0},
                                                                                  {kPred, Plain("or"), 0},
                                                                                  {kPred, Plain("xor"), 0}}));
  CheckScan({type, {2, 4500, 1}}, false, body, tolerance);
  CheckScan({type, {1, 300, 11}}, true, body, tolerance);
}

TEST_CASE("running totals pass on NaNs and infinities, and order the zeros", "[scan]") {
  const std::string op = GENERATE("add", "maximum", "minimum");
  Tensor x(Shape{Type::kF32, {1, 40, 1}});
  for (int64_t i = 0; i < 40; ++i) x.SetDouble(i, i == 30 ? NAN : i == 20 ? INFINITY : i == 10 ? 0.0 : -0.0);
  const Tensor y = RunOne(Compile(Program(x.shape(), false, Plain(op))), x);
  CHECK(std::signbit(y.GetDouble(9)) == (op != "add"));
  CHECK(std::signbit(y.GetDouble(19)) == (op == "minimum"));
  CHECK(y.GetDouble(29) == (op == "minimum" ? 0 : INFINITY));
  CHECK(std::isnan(y.GetDouble(39)));
}

TEST_CASE("a cumsum or a cummax is one computation, and a short one fuses", "[scan]") {
  const auto compile = [](std::string_view type, std::string_view op, std::string_view initial, int length) {
    const std::string shape = Cat(type, "[4,", length, "]");
    return CompileAndCheck(Cat("HloModule test\nbody { a = ", type, "[] parameter(0)  b = ", type,
                               "[] parameter(1)  ROOT c = ", type, "[] ", op, "(a, b) }\nENTRY e { x = ", shape,
                               " parameter(0)  start = ", type, "[] constant(", initial, ")  ROOT y = ", shape,
                               " reduce-window(x, start), window={size=1x", length, " pad=0_0x", length - 1,
                               "_0}, to_apply=body }"),
                           0x1p-7)
        .computations;
  };
  for (const auto& computations : {compile("f32", "add", "0", 100), compile("bf16", "add", "0", 100),
                                   compile("s32", "maximum", "-2147483648", 100)}) {
    REQUIRE(computations.size() == 1);
    CHECK(computations[0].choice.winner.backend == "scan");
  }
  CHECK(compile("f32", "add", "0", 16).at(0).choice.winner.backend == "llvm");
}

// With the tuner's inputs, the second line starts with sums that are exact only if they are taken in order.
TEST_CASE("tuning rejects no running total for the way that it groups its terms", "[scan]") {
  std::vector<std::string> warnings;
  Must(CompileInProcess(Program({Type::kF32, {2, 232'863, 1}}, false, Plain("add")),
                        {.target = TestTarget(), .effort = options::Effort::kFull}, {}, &warnings));
  CHECK(warnings.empty());
}

// Composes the maps x -> a x + b of 32-bit numbers, which is associative and does not commute.
struct Composition {
  using Stored = kernels::u64;
  using Value = kernels::u64;
  static Value Load(Stored x) { return x | Value{1} << 32; }
  static Stored Store(Value x) { return x; }
  static Value Combine(Value f, Value g) {
    return (f >> 32) * (g >> 32) << 32 | static_cast<uint32_t>(f * (g >> 32) + g);
  }
};

template <int64_t kOuter, int64_t kLength, int64_t kInner, bool kBackward, int kElements>
void CheckEmulated() {
  using kernels::ScanLayout;
  constexpr auto kLayout = ScanLayout::Choose(kOuter, kLength, kInner, kBackward, sizeof(kernels::u64), kElements);
  std::vector<kernels::u64> in(kOuter * kLength * kInner);
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): a failure should replay.
  std::ranges::generate(in, random);
  std::vector<kernels::u64> out(in.size());
  std::vector<kernels::u64> statuses(kLayout.StatusWords(sizeof(kernels::u64)));
  kernels::Emulate(kLayout.Blocks(), ScanLayout::kThreads,
                   [&] { kernels::Scanner<Composition, kLayout>::Run(in.data(), out.data(), statuses.data()); });
  int64_t wrong = 0;
  for (int64_t i = 0; i < std::ssize(in); ++i) {
    const kernels::u64 own = Composition::Load(in[i]);
    if (i / kInner % kLength == (kBackward ? kLength - 1 : 0)) {
      wrong += out[i] != own;
    } else {
      wrong += out[i] !=
               (kBackward ? Composition::Combine(own, out[i + kInner]) : Composition::Combine(out[i - kInner], own));
    }
  }
  CAPTURE(kOuter, kLength, kInner);
  CHECK(wrong == 0);
}

TEST_CASE("the GPU's running totals are right in the emulator", "[scan]") {
  CheckEmulated<70, 18, 1, true, 16>();
  CheckEmulated<3, 301, 1, false, 16>();
  CheckEmulated<2, 2100, 1, true, 4>();
  CheckEmulated<2, 300, 3, false, 2>();
  CheckEmulated<1, 550, 33, true, 1>();
}

}  // namespace
}  // namespace hlofarm::backends
