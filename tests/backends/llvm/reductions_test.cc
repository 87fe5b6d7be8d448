// Tests the order in which reductions combine their elements, their initial values, and the accuracy of long sums.
#include <catch2/catch.hpp>
#include <random>

#include "compiler/ir/printer.h"
#include "tests/support/compiled.h"
#include "tests/support/ordered_bodies.h"
#include "tests/support/status.h"

namespace hlofarm::backends {
namespace {

using enum Opcode;
using enum Type;

struct Axes {
  Dims sizes;
  Dims reduced;

  Dims kept() const { return Pick(sizes, OtherDims(std::ssize(sizes), reduced)); }
  std::string ToString() const { return Cat(Shape{kF32, sizes}.ToString(), " to ", Shape{kF32, kept()}.ToString()); }
};

// These cover rows for part of a warp, one warp, several warps and several rounds, with and without whole vectors. They
// also cover rows and columns that take two stages, and several reduced dimensions.
const std::vector<Axes> kAxes = {{{37, 16}, {1}},       {{5, 17}, {1}},      {{100}, {0}},      {{3, 1025}, {1}},
                                 {{2, 3000}, {1}},      {{70, 2048}, {1}},   {{9, 30011}, {1}}, {{4, 20480}, {1}},
                                 {{2, 70001}, {1}},     {{4099, 20}, {1}},   {{5003, 3}, {0}},  {{4, 300, 33}, {1}},
                                 {{20, 3, 17}, {0, 2}}, {{3, 7, 11}, {1, 2}}};

template <typename Function>
Tensor Generated(const Shape& shape, const Function& number) {
  Tensor tensor(shape);
  for (int64_t i = 0, count = shape.Count(); i < count; ++i) tensor.SetDouble(i, number());
  return tensor;
}

void CheckExactly(const Computation& program, const std::vector<Tensor>& arguments) {
  const std::string text = compiler::Print(program);
  CheckAgainstInterpreter(text, Compile(text), arguments, 0);
}

Values ComposeMaps(compiler::Builder& builder, Opcode opcode, const Dims& sizes, const Dims& results,
                   compiler::Attributes attributes) {
  const Value bits = builder.Parameter({kU32, sizes});
  const Value factors = builder.Binary(kOr, bits, builder.Scalar(kU32, 1));
  const Value offsets = builder.Binary(kShiftRightLogical, bits, builder.Scalar(kU32, 7));
  return builder.AddMulti(opcode, {{kU32, results}, {kU32, results}},
                          {factors, offsets, builder.Scalar(kU32, 3), builder.Scalar(kU32, 5)}, std::move(attributes),
                          {AffineBody()});
}

TEST_CASE("a reduction uses its initial value once, and then its elements in order", "[reductions]") {
  const Axes axes = GENERATE(from_range(kAxes));
  INFO(axes.ToString());
  std::mt19937 random(axes.sizes.back());
  compiler::Builder builder;
  CheckExactly(builder.Finish(ComposeMaps(builder, kReduce, axes.sizes, axes.kept(), compiler::DimsAttr{axes.reduced})),
               {Generated({kU32, axes.sizes}, [&] { return random(); })});
}

TEST_CASE("windows and running totals combine their padding and their elements in order", "[reductions]") {
  const compiler::WindowDim along =
      GENERATE(compiler::WindowDim{.size = 40, .stride = 7, .pad_low = 9, .pad_high = 3},
               compiler::WindowDim{.size = 700, .pad_low = 699}, compiler::WindowDim{.size = 700, .pad_high = 699});
  CAPTURE(along.size, along.pad_low);
  std::mt19937 random(along.pad_low);
  compiler::Builder builder;
  CheckExactly(builder.Finish(ComposeMaps(builder, kReduceWindow, {2, 700}, {2, along.Positions(700)},
                                          compiler::WindowAttr{{{}, along}})),
               {Generated({kU32, {2, 700}}, [&] { return random(); })});

  compiler::Builder sums;
  const Value x = sums.Parameter({kF32, {700, 2}});
  CheckExactly(sums.Finish(sums.Add(kReduceWindow, {kF32, {along.Positions(700), 2}}, {x, sums.Scalar(kF32, 5)},
                                    compiler::WindowAttr{{along, {}}}, {compiler::BinaryBody(kAdd, kF32)})),
               {Generated({kF32, {700, 2}}, [&] { return random() % 8; })});
}

TEST_CASE("argmax and argmin give the first NaN, and the first of equal values", "[reductions]") {
  const Axes axes = GENERATE(filter([](const Axes& tried) { return tried.reduced.size() == 1; }, from_range(kAxes)));
  INFO(axes.ToString());
  const int64_t dim = axes.reduced[0];
  const Type type = axes.sizes[0] % 2 == 0 ? kF32 : kBF16;
  compiler::Builder builder;
  const Value x = builder.Parameter({type, axes.sizes});
  const auto search = [&](compiler::Direction better, double worst, Value indices) {
    const Values operands{x, indices, builder.Scalar(type, worst), builder.Scalar(kS32, 0)};
    return builder.AddMulti(kReduce, {{type, axes.kept()}, {kS32, axes.kept()}}, operands, compiler::DimsAttr{{dim}},
                            {ArgExtremeBody(type, better)})[1];
  };
  const Value iota = builder.Iota({kS32, axes.sizes}, dim);
  // Indices that count down do not tell which NaN came first, so the last search must keep its order.
  const Values indices{search(compiler::Direction::kGt, -INFINITY, iota),
                       search(compiler::Direction::kLt, INFINITY, iota),
                       search(compiler::Direction::kGt, -INFINITY, builder.Unary(kNegate, iota))};
  const std::string text = compiler::Print(builder.Finish(indices));
  const artifact::Artifact artifact = Compile(text);
  std::mt19937 random(axes.sizes.back());
  for (const double special : {NAN, INFINITY, -INFINITY}) {
    const auto number = [&] { return random() % axes.sizes[dim] < 4 ? special : static_cast<double>(random() % 50); };
    CheckAgainstInterpreter(text, artifact, {Generated({type, axes.sizes}, number)}, 0);
  }
}

TEST_CASE("a reduction that keeps its order shares a kernel with a sum, and with what follows", "[reductions]") {
  const Dims sizes{6, GENERATE(50, 9001)};
  compiler::Builder builder;
  const Value x = builder.Parameter({kF32, sizes});
  const Value last =
      builder.Add(kReduce, {kF32, {6}}, {x, builder.Scalar(kF32, 0)}, compiler::DimsAttr{{1}}, {LastNonZeroBody(kF32)});
  const Value both = builder.Binary(kAdd, last, builder.Reduce(kAdd, x, builder.Scalar(kF32, 5), {1}));
  const std::string text =
      compiler::Print(builder.Finish(builder.Binary(kSubtract, x, builder.Broadcast(both, sizes, {0}))));
  const artifact::Artifact artifact = Compile(text);
  CHECK(Outline(artifact) == "K");
  std::mt19937 random(sizes.back());
  CheckAgainstInterpreter(text, artifact, {Generated({kF32, sizes}, [&] { return random() % 3 * (random() % 99); })},
                          0);
}

// Equal terms round the same way again and again, which is the worst case for a running total.
void CheckSumOfEqualTerms(const Axes& axes, bool stored, const std::string& prefer) {
  INFO(axes.ToString());
  compiler::Builder builder;
  const Value given = builder.Parameter({kF32, stored ? axes.sizes : Dims{}});
  // The iota hides from the simplifier that the terms are equal.
  const Value x = stored ? given
                         : builder.Binary(kMinimum, given,
                                          builder.Binary(kAdd, builder.Iota({kF32, axes.sizes}, axes.reduced[0]),
                                                         builder.Scalar(kF32, 2)));
  const artifact::Artifact artifact =
      Compile(compiler::Print(builder.Finish(builder.Reduce(kAdd, x, builder.Scalar(kF32, 0), axes.reduced))), prefer);
  if (prefer == "xnnpack") CHECK(Outline(artifact) == "S");
  for (const float term : {0.1F, 0.7F, 1.0001F}) {
    const Tensor sums = RunOne(artifact, Generated(artifact.parameters[0], [&] { return term; }));
    const double exact = static_cast<double>(term) * static_cast<double>(Product(Pick(axes.sizes, axes.reduced)));
    CHECK(std::abs(sums.GetDouble(0) - exact) <= 2e-5 * exact);
    CHECK(std::abs(sums.GetDouble(sums.shape().Count() - 1) - exact) <= 2e-5 * exact);
  }
}

TEST_CASE("a sum of f32 is within 2e-5 at any length", "[reductions]") {
  for (const Axes& axes : std::vector<Axes>{{{32767}, {0}},
                                            {{300, 262143}, {1}},
                                            {{40'000'003}, {0}},
                                            {{4096, 1 << 18}, {0}},
                                            {{5'000'011, 3}, {0}},
                                            {{3000, 5, 3000}, {0, 2}}}) {
    CheckSumOfEqualTerms(axes, /*stored=*/false, "");
  }
  CheckSumOfEqualTerms({{16, 200'000}, {1}}, /*stored=*/true, OnGpu() ? "" : "xnnpack");
}

std::string ScatterAdd(std::string_view type, int slots, int updates) {
  return Cat("HloModule m  add { a = ", type, "[] parameter(0)  b = ", type, "[] parameter(1)  ROOT c = ", type,
             "[] add(a, b) }  ENTRY e { x = ", type, "[", slots, "] parameter(0)  i = s32[", updates,
             ",1] parameter(1)  u = ", type, "[", updates, "] parameter(2)  ROOT y = ", type, "[", slots,
             "] scatter(x, i, u), update_window_dims={}, inserted_window_dims={0}, "
             "scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=add }");
}

// Returns the first element after all the updates, each equal to `term`, have been added to it.
double ScatterOntoOne(const artifact::Artifact& artifact, double start, double term) {
  const std::vector<Tensor> arguments{Generated(artifact.parameters[0], [&] { return start; }),
                                      Tensor(artifact.parameters[1]),
                                      Generated(artifact.parameters[2], [&] { return term; })};
  return Must(RunArtifact(artifact, arguments))[0].GetDouble(0);
}

TEST_CASE("a scatter that adds keeps denormals", "[reductions]") {
  const artifact::Artifact artifact = Compile(ScatterAdd("f32", 4, 1000));
  CHECK(ScatterOntoOne(artifact, 0x1p-149, 0x1p-145) == 16001 * 0x1p-149);
  CHECK(ScatterOntoOne(artifact, 0x1p-140, 0) == 0x1p-140);
  CHECK(ScatterOntoOne(artifact, 1000 * 0x1p-126 + 0x1p-130, -0x1p-126) == 0x1p-130);
  CHECK(ScatterOntoOne(artifact, 0x1p-140, 0.5) == 500);
  CHECK(std::isnan(ScatterOntoOne(artifact, 1, NAN)));
}

TEST_CASE("a scatter adds narrow floats in f32", "[reductions]") {
  const std::string type = GENERATE("bf16", "f16");
  const int slots = GENERATE(4, 300'000);
  CHECK(ScatterOntoOne(CompileAndCheck(ScatterAdd(type, slots, 4096), 1e-2), 0, 1) == 4096);
}

}  // namespace
}  // namespace hlofarm::backends
