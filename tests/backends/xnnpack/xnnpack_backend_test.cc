// Tests XNNPACK's fusions in the real library.
#include <catch2/catch.hpp>

#include "backends/vendor_backends.h"
#include "tests/backends/library_checks.h"

namespace hlofarm::backends {
namespace {

using Catch::Contains;

// Returns why XNNPACK does not take a program, or an empty string if it does.
std::string RefusalOfXnnpack(const std::string& text, uint32_t roots = options::kRootAnywhere) {
  const CompileUnit unit = OnlyJob(text, {.target = TargetNamed("cpu"), .fusion_roots = roots}).unit;
  if (!XnnpackBackend().Considers(unit)) return "not considered";
  return XnnpackBackend().Refuses(unit).value_or(options::Refusal{}).reason;
}

TEST_CASE("each of XNNPACK's operators agrees with the interpreter") {
  // The larger arrays are shared out among threads.
  const std::string rows = GENERATE("3", "601");
  const std::string shape = Cat("f32[", rows, ",7,33]");
  const std::string head = Cat("x = ", shape, " parameter(0) ");
  for (const char* op : {"abs", "ceil", "floor", "logistic", "negate", "round-nearest-even", "sqrt"}) {
    const artifact::Artifact artifact = CheckWithSpecials(Cat(head, "y = ", shape, " ", op, "(x)"), "operators");
    CHECK(ConfigOf(artifact) == Cat("operators:xnnpack_", op));
    CHECK(Outline(artifact) == "E");
  }
  const auto broadcast = [&](const std::string& source, const char* dims) {
    return Cat("p = ", source, " o = ", shape, " broadcast(p), dimensions={", dims, "}");
  };
  const std::string others[] = {Cat("o = ", shape, " parameter(1)"), broadcast("f32[33] parameter(1)", "2"),
                                broadcast("f32[7] parameter(1)", "1"),
                                broadcast(Cat("f32[", rows, ",7] parameter(1)"), "0,1"),
                                broadcast("f32[] constant(3)", "")};
  for (const char* op : {"add(x, o)", "divide(x, o)", "divide(o, x)", "multiply(o, x)", "subtract(o, x)"}) {
    for (const std::string& other : rows == "3" ? std::span(others) : std::span(others).subspan(1, 1)) {
      CHECK(Outline(CheckWithSpecials(Cat(head, other, " y = ", shape, " ", op), "operators")) == "E");
    }
  }
}

TEST_CASE("XNNPACK runs dots and sums, with the ops before and after them") {
  CHECK(Outline(CheckWithSpecials(kSmallDot, "operators")) == "M");
  CHECK(Outline(CheckWithSpecials(
            R"(a = f32[3,40,70] parameter(0)  b = f32[3,90,70] parameter(1)  n = f32[3,40,70] negate(a)
      d = f32[3,40,90] dot(n, b), lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={2}, rhs_contracting_dims={2}
      y = f32[3,40,90] logistic(d)  z = f32[3,40,90] sine(y))",
            "operators")) == "EMEK");
  for (const auto& [dims, result] : {std::pair("0", "12,30"), {"1", "20,30"}, {"1,2", "20"}}) {
    CHECK(Outline(CheckWithSpecials(
              Cat("x = f32[20,12,30] parameter(0)  m = f32[20,12,30] multiply(x, x)  z = f32[] constant(0)  r = f32[",
                  result, "] reduce(m, z), dimensions={", dims, "}, to_apply=sum"),
              "operators")) == "ES");
  }
}

TEST_CASE("a bf16 dot is widened for XNNPACK") {
  const std::string text =
      Cat("a = bf16[24,64] parameter(0)  b = bf16[64,40] parameter(1)  d = bf16[24,40] dot(a, b)", kContracting);
  CHECK(Outline(CheckWithSpecials(text, "operators", 0x1p-8)) == "KKMK");
}

TEST_CASE("XNNPACK refuses what is too small, and what it would get wrong") {
  const auto negate = [](int count) {
    return RefusalOfXnnpack(Cat("x = f32[", count, "] parameter(0)  y = f32[", count, "] negate(x)"));
  };
  CHECK_THAT(negate(63), Contains("fewer than 64"));
  CHECK(negate(64).empty());
  const auto dot = [](int k) {
    return RefusalOfXnnpack(
        Cat("a = f32[7,", k, "] parameter(0)  b = f32[", k, ",7] parameter(1)  d = f32[7,7] dot(a, b)", kContracting));
  };
  CHECK_THAT(dot(7), Contains("shorter than 8"));
  CHECK(dot(8).empty());
  const auto reduce = [](int count, const char* body) {
    return RefusalOfXnnpack(
        Cat("x = f32[", count,
            "] parameter(0)  z = f32[] constant(0)  r = f32[] reduce(x, z), dimensions={0}, to_apply=", body));
  };
  CHECK_THAT(reduce(4095, "sum"), Contains("fewer than 4096"));
  CHECK(reduce(4096, "sum").empty());
  CHECK_THAT(reduce(4096, "largest"), Contains("only reduction is a sum"));
  CHECK(RefusalOfXnnpack("x = f32[99] parameter(0)  y = f32[99] parameter(1)  z = f32[99] maximum(x, y)") ==
        "not considered");
  CHECK_THAT(RefusalOfXnnpack(kSmallConvolution + "y = f32[2,4,4,16] abs(d)"), Contains("no convolution"));
}

TEST_CASE("a fusion starts only at the classes of op that the request allows") {
  const std::string text = kSmallDot + "y = f32[24,40] abs(d)";
  CHECK(RefusalOfXnnpack(text, options::kRootAtDots).empty());
  CHECK(RefusalOfXnnpack(text, options::kRootAtReductions) == "not considered");
  CHECK(RefusalOfXnnpack("x = f32[99] parameter(0)  y = f32[99] abs(x)", options::kRootAtDots) == "not considered");
}

}  // namespace
}  // namespace hlofarm::backends
