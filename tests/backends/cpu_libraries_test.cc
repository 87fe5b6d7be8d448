// oneDNN's and XNNPACK's fusions, run in the real libraries.
#include <catch2/catch.hpp>
#include <cmath>

#include "tests/support/compiled.h"
#include "tests/support/status.h"

namespace hlofarm {
namespace {

using Catch::Contains;

constexpr char kContracting[] = ", lhs_contracting_dims={1}, rhs_contracting_dims={0} ";

// With a NaN, both infinities and a negative zero in each argument, far enough apart to meet ordinary numbers too.
Artifact CheckWithSpecials(const std::string& text, const std::string& config, double tolerance = 2e-5,
                           const std::string& target = "cpu") {
  CAPTURE(text);
  Artifact artifact = Must(CompileInProcess(WholeModule(text), {.target = target}, ConfigStartingWith(config)));
  std::vector<Tensor> arguments = SeededArguments(artifact, 1);
  CheckAgainstInterpreter(text, artifact, arguments, tolerance);
  for (size_t slot = 0; slot < arguments.size(); ++slot) {
    int64_t place = std::ssize(arguments) * 7 + static_cast<int64_t>(slot);
    for (const double special : {double{NAN}, double{INFINITY}, -double{INFINITY}, -0.0}) {
      arguments[slot].SetDouble(place % arguments[slot].shape().Count(), special);
      place += arguments[slot].shape().Count() / 4 + 1;
    }
  }
  CheckAgainstInterpreter(text, artifact, arguments, tolerance);
  return artifact;
}

std::string ConfigOf(const Artifact& artifact) { return artifact.routines.at(0).choice.winner.config; }

// Why XNNPACK does not take a program, or empty.
std::string RefusalOfXnnpack(const std::string& text, uint32_t starters = kRootAnywhere) {
  const ComputationJob job = OnlyJob(text, {.target = "cpu", .tuning = {.starters = starters}});
  if (!XnnpackBackend().Considers(job.subject())) return "not considered";
  return XnnpackBackend().Refuses(job.subject()).value_or(Objection{}).reason;
}

const std::string kDot =
    Cat("a = f32[24,16] parameter(0)  b = f32[16,40] parameter(1)  d = f32[24,40] dot(a, b)", kContracting);
const std::string kConvolution = R"(x = f32[2,6,6,4] parameter(0)  w = f32[3,3,4,16] parameter(1)
    d = f32[2,4,4,16] convolution(x, w), window={size=3x3}, dim_labels=b01f_01io->b01f )";

TEST_CASE("each of oneDNN's post-ops agrees with the interpreter") {
  const auto [head, dims, last] =
      GENERATE(table<std::string, std::string, int>({{kDot, "[24,40]", 1}, {kConvolution, "[2,4,4,16]", 3}}));
  const std::string alone = last == 1 ? "M" : "V";
  for (const char* op : {"abs", "logistic", "sqrt", "tanh"}) {
    const Artifact artifact = CheckWithSpecials(Cat(head, "y = f32", dims, " ", op, "(d)"), "post-ops", 1e-4);
    CHECK_THAT(ConfigOf(artifact), Catch::StartsWith("post-ops:onednn_") && Catch::EndsWith(op));
    CHECK(Outline(artifact) == alone);
  }
  const std::string others[] = {
      Cat("o = f32", dims, " parameter(2)"),
      Cat("p = f32[", last == 1 ? 40 : 16, "] parameter(2)  o = f32", dims, " broadcast(p), dimensions={", last, "}"),
      Cat("p = f32[] parameter(2)  o = f32", dims, " broadcast(p), dimensions={}"),
      Cat("p = f32[] constant(3)  o = f32", dims, " broadcast(p), dimensions={}")};
  for (const char* op : {"add", "divide", "multiply", "subtract"}) {
    for (const std::string& other : others)
      CHECK(Outline(CheckWithSpecials(Cat(head, other, " y = f32", dims, " ", op, "(d, o)"), "post-ops", 1e-3)) ==
            alone);
  }
  for (const char* op : {"add", "multiply"})
    CHECK(Outline(CheckWithSpecials(Cat(head, "y = f32", dims, " ", op, "(d, d)"), "post-ops")) == alone);
}

TEST_CASE("oneDNN stops after four ops, at a second dot and at what it gets wrong, and takes no producer") {
  std::string chain = kDot + "t0 = f32[24,40] tanh(d)";
  for (int i = 1; i < 5; ++i) {
    const Artifact artifact = CheckWithSpecials(chain, "post-ops");
    CHECK(std::get<MatmulStep>(artifact.routines.at(0).steps.at(0)).tail.size() == i);
    Append(chain, " t", i, " = f32[24,40] tanh(t", i - 1, ")");
  }
  CHECK(Outline(CheckWithSpecials(chain, "post-ops")) == "MK");
  CHECK(Outline(CheckWithSpecials(Cat(kDot, "c = f32[16,40] parameter(2)  e = f32[24,40] dot(a, c)", kContracting,
                                      "y = f32[24,40] add(d, e)"),
                                  "post-ops")) == "MM");
  CHECK(Outline(CheckWithSpecials(
            Cat(kDot, "y = f32[24,40] abs(d)  c = f32[40,8] parameter(2)  e = f32[24,8] dot(y, c)", kContracting),
            "post-ops")) == "M M");
  CHECK(Outline(CheckWithSpecials(Cat("a = f32[8,8] parameter(0)  t = f32[8,8] tanh(a)  d = f32[8,8] dot(t, a)",
                                      kContracting, "y = f32[8,8] abs(d)"),
                                  "post-ops")) == "KM");
  for (const char* tail : {"exponential(d)", "log(d)", "maximum(d, o)", "subtract(o, d)"}) {
    CHECK(ConfigOf(CheckWithSpecials(Cat(kDot, "o = f32[24,40] parameter(2)  y = f32[24,40] ", tail), "post-ops",
                                     1e-3)) == "sgemm");
  }
}

TEST_CASE("a bf16 dot is summed in f32 and converted once, as the job's target allows") {
  const std::string text =
      Cat("a = bf16[24,64] parameter(0)  b = bf16[64,40] parameter(1)  d = bf16[24,40] dot(a, b)", kContracting);
  const auto compile = [&](const std::string& target) {
    return Must(CompileInProcess(WholeModule(text), {.target = target}, ConfigStartingWith("post-ops")));
  };
  CHECK(Outline(compile("cpu:x86-64-v3")) == "KKMK");
  CHECK(Outline(compile("cpu:x86-64-v4")) == "M");
  CheckWithSpecials(text, "post-ops", 0x1p-8);
  CHECK(Outline(CheckWithSpecials(text, "operators", 0x1p-8)) == "KKMK");
}

TEST_CASE("each of XNNPACK's operators agrees with the interpreter") {
  // The larger arrays are shared out among threads.
  const std::string rows = GENERATE("3", "601");
  const std::string shape = Cat("f32[", rows, ",7,33]");
  const std::string head = Cat("x = ", shape, " parameter(0) ");
  for (const char* op : {"abs", "ceil", "floor", "logistic", "negate", "round-nearest-even", "sqrt"}) {
    const Artifact artifact = CheckWithSpecials(Cat(head, "y = ", shape, " ", op, "(x)"), "operators");
    CHECK(ConfigOf(artifact) == Cat("operators:xnnpack_", op));
    CHECK(Outline(artifact) == "E");
  }
  const auto spread = [&](const std::string& source, const char* dims) {
    return Cat("p = ", source, " o = ", shape, " broadcast(p), dimensions={", dims, "}");
  };
  const std::string others[] = {Cat("o = ", shape, " parameter(1)"), spread("f32[33] parameter(1)", "2"),
                                spread("f32[7] parameter(1)", "1"),
                                spread(Cat("f32[", rows, ",7] parameter(1)"), "0,1"), spread("f32[] constant(3)", "")};
  for (const char* op : {"add(x, o)", "divide(x, o)", "divide(o, x)", "multiply(o, x)", "subtract(o, x)"}) {
    for (const std::string& other : rows == "3" ? std::span(others) : std::span(others).subspan(1, 1)) {
      CHECK(Outline(CheckWithSpecials(Cat(head, other, " y = ", shape, " ", op), "operators")) == "E");
    }
  }
}

TEST_CASE("XNNPACK runs dots and sums, with the ops before and after them") {
  CHECK(Outline(CheckWithSpecials(kDot, "operators")) == "M");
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
  CHECK_THAT(RefusalOfXnnpack(kConvolution + "y = f32[2,4,4,16] abs(d)"), Contains("no convolution"));
}

TEST_CASE("a fusion starts only at the classes of op that the request allows") {
  const std::string text = kDot + "y = f32[24,40] abs(d)";
  CHECK(RefusalOfXnnpack(text, kRootAtDots).empty());
  CHECK(RefusalOfXnnpack(text, kRootAtReductions) == "not considered");
  CHECK(RefusalOfXnnpack("x = f32[99] parameter(0)  y = f32[99] abs(x)", kRootAtDots) == "not considered");
  CHECK(OneDnnBackend().ListConfigs(OnlyJob(text, {.target = "cpu"}).subject()).back().name ==
        "post-ops:onednn_dot_abs");
  CHECK(
      OneDnnBackend().ListConfigs(OnlyJob(text, {.target = "cpu", .tuning = {.starters = 0}}).subject()).back().name ==
      "matmul");
}

}  // namespace
}  // namespace hlofarm
