#include "compiler/passes/passes.h"

#include <catch2/catch.hpp>
#include <functional>
#include <random>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/loops.h"
#include "compiler/ir/reductions.h"
#include "compiler/ir/verifier.h"
#include "compiler/passes/pad_dots.h"
#include "compiler/passes/recompute.h"
#include "compiler/pipeline.h"
#include "tests/support/ordered_bodies.h"
#include "tests/support/programs.h"
#include "tests/support/random_program.h"

namespace hlofarm::compiler {
namespace {

using Pass = std::function<Computation(const Computation&)>;

constexpr char kSum[] =
    "HloModule m  sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }\n";

// Returns small whole numbers, so that no order of summing rounds.
std::vector<Tensor> ArgumentsFor(const Computation& computation) {
  std::vector<Tensor> arguments;
  for (const Value parameter : computation.parameters) {
    Tensor& argument = arguments.emplace_back(computation.shape(parameter));
    for (int64_t index = 0; index < argument.shape().Count(); ++index)
      argument.SetDouble(index, (index * 5 + parameter) % 7 + 1);
  }
  return arguments;
}

// Returns the ops that the pass leaves, apart from parameters, constants and reshapes. The results must not change.
std::string OpsAfter(const Pass& pass, std::string_view text) {
  const Computation before = Parse(text);
  const Computation after = pass(before);
  Must(Verify(after));
  const std::vector<Tensor> arguments = ArgumentsFor(before);
  CHECK(bool{Must(Evaluate(after, arguments)) == Must(Evaluate(before, arguments))});
  std::vector<std::string> names;
  for (const Instruction& op : after.instructions) {
    const bool is_free = op.operands.empty() || op.opcode == Opcode::kReshape || op.opcode == Opcode::kGetResult;
    if (!is_free) names.emplace_back(Name(op.opcode));
  }
  return absl::StrJoin(names, " ");
}

TEST_CASE("calls are inlined and dead code goes") {
  CHECK(OpsAfter(InlineCalls,
                 Cat(kSum, "ENTRY e { x = f32[] parameter(0)  ROOT y = f32[] call(x, x), to_apply=sum }")) == "add");
  CHECK(OpsAfter(RemoveDeadCode, "x = f32[4] parameter(0)  d = f32[4] abs(x)  ROOT y = f32[4] negate(x)") == "negate");
}

TEST_CASE("equal instructions merge, but not across a barrier") {
  CHECK(OpsAfter(Simplify, "x = f32[4] parameter(0)  a = f32[4] tanh(x)  b = f32[4] tanh(x)  y = f32[4] add(a, b)") ==
        "tanh add");
  const Pass both = [](const Computation& computation) { return RemoveBarriers(Simplify(computation)); };
  CHECK(OpsAfter(both,
                 "x = f32[4] parameter(0)  w = f32[4] opt-barrier(x)  a = f32[4] tanh(x)  b = f32[4] tanh(w)  y = "
                 "f32[4] add(a, b)") == "tanh tanh add");
}

TEST_CASE("small constants fold, and large ones stay as they are computed") {
  CHECK(OpsAfter(Simplify, "a = f32[2] constant({1, 2})  b = f32[2] negate(a)  c = f32[2] multiply(a, b)").empty());
  CHECK(OpsAfter(Simplify,
                 "a = f32[2] constant({1, 2})  z = f32[] constant(0)  p = f32[9002] pad(a, z), padding=0_9000") ==
        "pad");
}

TEST_CASE("a maximum of integers is known to reach its operands, but one of floats may be NaN") {
  const auto ops = [](std::string_view type, std::string_view direction) {
    return OpsAfter(Simplify, Cat("x = ", type, "[4] parameter(0)  y = ", type, "[4] parameter(1)  m = ", type,
                                  "[4] maximum(x, y)  c = pred[4] compare(m, y), direction=", direction));
  };
  CHECK(ops("s32", "GE").find("compare") == std::string::npos);
  CHECK(ops("s32", "GT") == "maximum compare");
  CHECK(ops("f32", "GE") == "maximum compare");
}

TEST_CASE("only an operand that changes nothing is dropped") {
  const auto ops = [](std::string_view op, std::string_view constant) {
    return OpsAfter(Simplify,
                    Cat("x = f32[] parameter(0)  c = f32[] constant(", constant, ")  y = f32[] ", op, "(x, c)"));
  };
  CHECK(ops("multiply", "1").empty());
  CHECK(ops("add", "-0").empty());
  CHECK(ops("add", "0") == "add");
  CHECK(ops("multiply", "0") == "multiply");
  CHECK(ops("divide", "8") == "multiply");
  CHECK(ops("divide", "3") == "divide");
}

TEST_CASE("a convert round trip goes only when it loses nothing") {
  CHECK(OpsAfter(Simplify, "x = bf16[8] parameter(0)  w = f32[8] convert(x)  y = bf16[8] convert(w)").empty());
  CHECK(OpsAfter(Simplify, "x = f32[8] parameter(0)  n = bf16[8] convert(x)  y = f32[8] convert(n)") ==
        "convert convert");
}

TEST_CASE("a sum of a splat is a product") {
  CHECK(OpsAfter(Simplify, Cat(kSum, R"(ENTRY e { x = f32[] parameter(0)  z = f32[] constant(3)
      b = f32[9,9,9] broadcast(x), dimensions={}  ROOT r = f32[] reduce(b, z), dimensions={0,1,2}, to_apply=sum })")) ==
        "multiply add");
}

TEST_CASE("transposes cancel through element-wise ops") {
  CHECK(OpsAfter(SinkTransposes, R"(x = f32[3,5] parameter(0)  s = f32[5] parameter(1)
      t = f32[5,3] transpose(x), dimensions={1,0}  b = f32[5,3] broadcast(s), dimensions={0}
      m = f32[5,3] maximum(t, b)  y = f32[3,5] transpose(m), dimensions={1,0})") == "broadcast maximum");
}

TEST_CASE("a dot that contracts nothing is a multiply") {
  CHECK(OpsAfter(MultiplyWithoutContracting, R"(a = f32[3,2] parameter(0)  b = f32[2,4] parameter(1)
      d = f32[2,3,4] dot(a, b), lhs_batch_dims={1}, rhs_batch_dims={0})") == "transpose broadcast broadcast multiply");
}

TEST_CASE("a dot algorithm is honoured or refused, never ignored") {
  const auto dot = [](std::string_view algorithm) {
    return Parse(
        Cat("a = f32[2,2] parameter(0)\nd = f32[2,2] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}, "
            "algorithm=",
            algorithm));
  };
  const Computation rounded = Must(CanonicalizeDots(dot("dot_bf16_bf16_f32"), {}));
  CHECK(rounded[rounded[rounded.results[0]].operands[0]].type() == Type::kBF16);
  for (const auto& [algorithm, matmuls] : {std::pair("dot_bf16_bf16_f32_x3", 3),
                                           {"dot_bf16_bf16_f32_x6", 6},
                                           {"dot_bf16_bf16_f32_x9", 9},
                                           {"dot_tf32_tf32_f32_x3", 3}}) {
    CHECK(std::ranges::count(Must(CanonicalizeDots(dot(algorithm), {})).instructions, Opcode::kDot,
                             &Instruction::opcode) == matmuls);
  }
  for (const char* algorithm : {"dot_bf16_bf16_bf16", "dot_any_f8_any_f8_f32"}) {
    CHECK_THAT(ErrorOf(CanonicalizeDots(dot(algorithm), {})), Catch::StartsWith("2:") && Catch::Contains(algorithm));
  }
}

TEST_CASE("convolutions go channels-last, and a 1x1 becomes a dot") {
  const Pass pass = [](const Computation& computation) { return CanonicalizeConvolutions(computation, {}); };
  CHECK(OpsAfter(pass, R"(x = f32[2,3,8,8] parameter(0)  w = f32[4,3,3,3] parameter(1)
      c = f32[2,4,6,6] convolution(x, w), window={size=3x3}, dim_labels=bf01_oi01->bf01)") ==
        "transpose transpose convolution transpose");
  CHECK(OpsAfter(pass, R"(x = f32[2,8,8,3] parameter(0)  w = f32[1,1,3,4] parameter(1)
      c = f32[2,4,4,4] convolution(x, w), window={size=1x1 stride=2x2}, dim_labels=b01f_01io->b01f)") == "slice dot");
}

TEST_CASE("a long reduction with few results takes two stages") {
  const auto ops = [](int64_t length) {
    return OpsAfter([](const Computation& computation) { return SplitReductions(computation, {}); },
                    Cat(kSum, "ENTRY e { x = f32[", length, "] parameter(0)  z = f32[] constant(3)",
                        "  ROOT r = f32[] reduce(x, z), dimensions={0}, to_apply=sum }"));
  };
  CHECK(ops(4096) == "reduce");
  CHECK(ops(65536) == "reduce reduce");
  CHECK(ops(65537) == "pad reduce reduce");
}

TEST_CASE("on a GPU a long reduction with any body takes stages, which keep its order") {
  const auto reductions = [](std::string_view input, std::string_view result, std::string_view dims) {
    const std::string ops = OpsAfter(
        [](const Computation& computation) { return SplitReductions(computation, {.massively_parallel = true}); },
        Cat(R"(HloModule m  affine { a = u32[] parameter(0)  b = u32[] parameter(1)  c = u32[] parameter(2)
            d = u32[] parameter(3)  f = u32[] multiply(a, c)  m = u32[] multiply(b, c)  o = u32[] add(m, d)
            ROOT t = (u32[], u32[]) tuple(f, o) }
            ENTRY e { three = u32[] constant(3)  x = u32[)",
            input, "] parameter(0)  f = u32[", input, "] broadcast(three), dimensions={}  ROOT r = (u32[", result,
            "], u32[", result, "]) reduce(f, x, three, three), dimensions={", dims, "}, to_apply=affine }"));
    return std::ranges::count(std::vector<std::string>(absl::StrSplit(ops, ' ')), "reduce");
  };
  CHECK(reductions("3,4000", "3", "1") == 1);
  CHECK(reductions("2,32771", "2", "1") == 2);
  CHECK(reductions("5003,3", "3", "0") == 3);
  CHECK(reductions("20,3,17", "3", "0,2") == 2);
}

TEST_CASE("a body is commutative only if it is the same with its sides exchanged") {
  const auto commutes = [](std::string_view text) {
    return IsCommutative(Parse(Cat("a = f32[] parameter(0)  b = f32[] parameter(1)  ", text)));
  };
  CHECK(commutes("r = f32[] add(b, a)"));
  CHECK(commutes("x = f32[] abs(a)  y = f32[] abs(b)  r = f32[] maximum(x, y)"));
  CHECK(commutes(R"(c = f32[] parameter(2)  d = f32[] parameter(3)  x = f32[] minimum(a, c)  y = f32[] maximum(b, d)
                    r = (f32[], f32[]) tuple(x, y))"));
  CHECK(!commutes("r = f32[] subtract(a, b)"));
  CHECK(!commutes("r = f32[] add(b, b)"));
  CHECK(!commutes("y = f32[] abs(b)  r = f32[] maximum(a, y)"));
  CHECK(!commutes("p = pred[] compare(a, b), direction=GT  r = f32[] select(p, a, b)"));
  CHECK(!IsCommutative(*ArgExtremeBody(Type::kF32, Direction::kGt)));
  CHECK(!IsCommutative(*AffineBody()));
}

TEST_CASE("an argmax gets a commutative body, which gives the same bits in either order") {
  using enum Type;
  Builder builder;
  const Value x = builder.Parameter({kF32, {40}});
  const Values operands{x, builder.Iota({kS32, {40}}, 0), builder.Scalar(kF32, -INFINITY), builder.Scalar(kS32, 0)};
  const Body original = ArgExtremeBody(kF32, Direction::kGt);
  const Computation split = SplitReductions(
      builder.Finish(builder.AddMulti(Opcode::kReduce, {{kF32, {}}, {kS32, {}}}, operands, DimsAttr{{0}}, {original})),
      {});
  const Computation& body = *split[split[split.results[1]].operands[0]].bodies.at(0);
  CHECK(IsCommutative(body));
  const double numbers[] = {-INFINITY, -0.0, 0.0, 1, NAN, -NAN};
  for (const double first : numbers) {
    for (const double second : numbers) {
      CAPTURE(first, second);
      std::vector arguments{Tensor::Scalar(kF32, first), Tensor::Scalar(kS32, 3), Tensor::Scalar(kF32, second),
                            Tensor::Scalar(kS32, 4)};
      const std::vector<Tensor> expected = Must(Evaluate(*original, arguments));
      CHECK(Must(Evaluate(body, arguments)) == expected);
      std::ranges::rotate(arguments, arguments.begin() + 2);
      CHECK(Must(Evaluate(body, arguments)) == expected);
    }
  }
}

TEST_CASE("a loop is counted only where its counter cannot wrap") {
  const auto trips = [](int first, int step, std::string_view direction, int bound) {
    const Computation program = Simplify(Parse(Cat("HloModule m  cond { i = s8[] parameter(0)  n = s8[] constant(",
                                                   bound, ")  ROOT c = pred[] compare(i, n), direction=", direction,
                                                   " }  body { i = s8[] parameter(0)  s = s8[] constant(", step,
                                                   ")  ROOT j = s8[] add(i, s) }  ENTRY e { f = s8[] constant(", first,
                                                   ")  ROOT w = s8[] while(f), condition=cond, body=body }")));
    return TripCount(program, program[program.results[0]]).value_or(-1);
  };
  CHECK(trips(0, 1, "LT", 10) == 10);
  CHECK(trips(0, 3, "LE", 9) == 4);
  CHECK(trips(9, -2, "GT", 0) == 5);
  CHECK(trips(5, 1, "LT", 0) == 0);
  CHECK(trips(0, 100, "LT", 127) == -1);
  CHECK(trips(0, -1, "LT", 10) == -1);
}

constexpr char kContracted[] = "lhs_contracting_dims={1}, rhs_contracting_dims={0}";

Computation Recompute(const Computation& computation) { return RecomputeDistantValues(computation); }

// `rest` follows three dots of t = tanh(x), the last of which is `d`.
std::string OpsAfterRecomputing(std::string_view rest, const Pass& pass = Recompute) {
  return OpsAfter(pass,
                  Cat("p = f32[8,8] parameter(0)  x = f32[8,8] dot(p, p), ", kContracted, "  t = f32[8,8] tanh(x)",
                      "  b = f32[8,8] dot(t, p), ", kContracted, "  c = f32[8,8] dot(b, p), ", kContracted,
                      "  d = f32[8,8] dot(c, p), ", kContracted, "  ", rest));
}

TEST_CASE("a distant reader computes a value again from what is in memory anyway") {
  CHECK(OpsAfterRecomputing("m = f32[8,8] multiply(d, t)  y = f32[8,8] add(m, x)") ==
        "dot tanh dot dot dot tanh multiply add");
}

TEST_CASE("a value is kept where computing it again would gain nothing, or might round otherwise") {
  // Nothing else needs x for so long.
  CHECK(OpsAfterRecomputing("y = f32[8,8] multiply(d, t)") == "dot tanh dot dot dot multiply");
  CHECK(OpsAfterRecomputing(Cat("m = f32[8,8] dot(d, t), ", kContracted, "  y = f32[8,8] add(m, x)")) ==
        "dot tanh dot dot dot dot add");
  CHECK(OpsAfterRecomputing("e = pred[8,8] compare(d, t), direction=EQ  y = f32[8,8] select(e, x, d)") ==
        "dot tanh dot dot dot compare select");
}

TEST_CASE("the source of several distant values is kept in their place") {
  CHECK(OpsAfter(Recompute, Cat("p = f32[8,8] parameter(0)  x = f32[8,8] dot(p, p), ", kContracted,
                                "  t = f32[8,8] tanh(x)  n = f32[8,8] negate(x)  b = f32[8,8] dot(t, n), ", kContracted,
                                "  c = f32[8,8] dot(b, p), ", kContracted,
                                "  m = f32[8,8] multiply(c, t)  y = f32[8,8] add(m, n)")) ==
        "dot tanh negate dot dot tanh multiply negate add");
}

TEST_CASE("a distant dot's operand is computed again, once, if the dots do enough with it") {
  const auto ops = [](int64_t min_multiplications) {
    const RecomputedOperands operands{
        .min_contractions = 3, .min_bytes = 0, .min_multiplications = min_multiplications};
    return OpsAfterRecomputing(
        Cat("m = f32[8,8] dot(d, t), ", kContracted, "  n = f32[8,8] dot(t, m), ", kContracted,
            "  y = f32[8,8] add(n, x)"),
        [&](const Computation& computation) { return RecomputeDistantValues(computation, operands); });
  };
  CHECK(ops(24) == "dot tanh dot dot dot tanh dot dot add");
  CHECK(ops(25) == "dot tanh dot dot dot dot dot add");
}

TEST_CASE("deep random networks give the same bits when distant values are computed again") {
  int grown = 0;
  for (uint64_t seed = 0; seed < 100; ++seed) {
    std::mt19937_64 random(seed);
    std::string text = Cat(kSum, "ENTRY e { v0 = f32[16,16] parameter(0)  zero = f32[] constant(0)\n");
    for (int n = 1; n < 60; ++n) {
      const std::string last = Cat("v", n - 1);
      const std::string any = Cat("v", random() % n);
      const std::array<std::string, 6> ops{
          Cat("dot(s", n, ", v0), ", kContracted),       Cat("tanh(", any, ")"),
          Cat("subtract(s", n, ", ", any, ")"),          Cat("multiply(s", n, ", ", any, ")"),
          Cat("transpose(", any, "), dimensions={1,0}"), Cat("broadcast(r", n, "), dimensions={0}")};
      Append(text, "s", n, " = f32[16,16] sine(", last, ")  r", n, " = f32[16] reduce(", any,
             ", zero), dimensions={1}, to_apply=sum  u", n, " = f32[16,16] ", ops[random() % ops.size()], "  v", n,
             " = f32[16,16] add(u", n, ", s", n, ")\n");
    }
    const Pass pass = [&](const Computation& computation) {
      const Computation before = RemoveDeadCode(computation);
      Computation after =
          seed % 2 == 0 ? Recompute(before) : RecomputeDistantValues(before, RecomputedOperands{2, 0, 0});
      grown += after.size() > before.size() ? 1 : 0;
      return after;
    };
    CAPTURE(seed);
    OpsAfter(pass, text + "}");
  }
  CHECK(grown > 20);
}

TEST_CASE("random programs keep their values through every pass of the pipeline") {
  const bool gpu = GENERATE(false, true);
  const bool expands = GENERATE(false, true);
  std::vector<PipelinePass> passes = PipelinePasses(
      {.massively_parallel = gpu, .fast_narrow_dots = true, .sm = gpu ? 90 : 0, .expands_algorithms = expands});
  // Random programs are too shallow for the pipeline's own distance.
  passes.push_back({"recompute-near-values",
                    [](const Computation& c) { return RecomputeDistantValues(c, /*min_contractions=*/1); }});
  passes.push_back({"pad-every-dot", [](const Computation& c) { return PadDots(c, {.sm = 90}, PaddedDots{0, 0}); }});
  for (uint64_t seed = gpu ? 1 : 0; seed < 80; seed += 2) {
    const RandomProgram program = MakeRandomProgram(seed, {.max_elements = 1000});
    Computation computation = program.module.entry;
    for (const auto& [name, pass] : passes) {
      CAPTURE(seed, name, expands);
      computation = Must(pass(computation));
      Must(Verify(computation));
      // Complex arrays become real ones with the same bytes.
      std::vector<Tensor> arguments;
      for (const Value parameter : computation.parameters) {
        arguments.push_back(program.arguments[arguments.size()].Reinterpret(computation.shape(parameter)));
      }
      std::vector<Tensor> results = Must(Evaluate(computation, arguments));
      for (size_t slot = 0; slot < results.size(); ++slot)
        results[slot] = results[slot].Reinterpret(program.expected[slot].value.shape());
      CHECK(CheckResults(program, results).message().empty());
    }
  }
}

}  // namespace
}  // namespace hlofarm::compiler
