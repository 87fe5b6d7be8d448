// Tests of the passes that prepare convolutions for a GPU's library, checked against the interpreter.
#include <catch2/catch.hpp>
#include <map>

#include "compiler/fusion/fusion.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/contractions.h"
#include "compiler/ir/printer.h"
#include "compiler/ir/verifier.h"
#include "compiler/passes/passes.h"
#include "tests/support/programs.h"
#include "tests/support/random_convolution.h"

namespace hlofarm::compiler {
namespace {

using enum ConvolutionKind;
using Numbers = std::vector<double>;

const PassOptions kGpu{.sm = 90};

Computation Legalized(const Computation& computation) {
  return LegalizeConvolutionPadding(CanonicalizeConvolutions(RecognizeConvolutionGradients(computation, kGpu), kGpu),
                                    kGpu);
}

struct Outcome {
  std::string ops;
  ConvolutionAttr attr;
  Numbers values;
};

// Legalizes and runs a convolution with one image, one feature and one spatial dimension.
Outcome Run(const Numbers& x, const Numbers& w, bool reverses, const std::string& window, int64_t size) {
  const Computation before =
      Parse(Cat("x = f32[1,", x.size(), ",1] parameter(0)  w = f32[", w.size(), ",1,1] parameter(1)  r = f32[",
                w.size(), ",1,1] reverse(w), dimensions={0}  c = f32[1,", size, ",1] convolution(x, ",
                reverses ? "r" : "w", "), window={size=", w.size(), " ", window, "}, dim_labels=b0f_0io->b0f"));
  std::vector<Tensor> arguments;
  for (const Numbers& numbers : {x, w}) {
    Tensor& argument = arguments.emplace_back(before.shape(before.parameters[arguments.size()]));
    for (int64_t i = 0; i < std::ssize(numbers); ++i) argument.SetDouble(i, numbers[i]);
  }
  const Computation after = Legalized(before);
  Must(Verify(after));
  const Tensor result = Must(Evaluate(after, arguments))[0];
  CHECK(bool{result == Must(Evaluate(before, arguments))[0]});
  Outcome outcome{.attr = FindContraction(after)->attr<ConvolutionAttr>()};
  for (const Instruction& op : after.instructions) {
    if (!op.operands.empty() && op.opcode != Opcode::kReshape)
      Append(outcome.ops, outcome.ops.empty() ? "" : " ", Name(op.opcode));
  }
  for (int64_t i = 0; i < size; ++i) outcome.values.push_back(result.GetDouble(i));
  return outcome;
}

TEST_CASE("the filter's gradient of a transposed convolution is a filter's gradient, with the operands swapped") {
  const Outcome outcome = Run({1, 2, 3}, {1, 10, 100, 1000, 5, 7}, false, "pad=2_1 lhs_dilate=2", 3);
  CHECK(outcome.attr.kind == kFilterGradient);
  CHECK(outcome.attr.window[0].size == 3);
  CHECK(outcome.attr.window[0].stride == 2);
  CHECK(outcome.values == Numbers{110, 2031, 216});
}

TEST_CASE("a forward convolution gets its dilation and its uneven or negative padding from the input") {
  CHECK(Run({1, 2, 3}, {1, 10}, false, "pad=-1_2 lhs_dilate=2 rhs_dilate=2", 4).values == Numbers{0, 32, 0, 3});
  const Outcome dilated = Run({1, 2, 3}, {1, 10}, false, "pad=-1_2 lhs_dilate=2 rhs_dilate=2 stride=3", 2);
  CHECK(dilated.ops == "pad convolution");
  CHECK(dilated.attr.window[0] == WindowDim{.size = 2, .stride = 3, .window_dilation = 2});
  CHECK(Run({1, 2, 3, 4, 5, 6}, {1, 10}, false, "pad=-1_-1", 3).ops == "slice convolution");
  const Outcome uneven = Run({1, 2, 3, 4}, {1, 10, 100}, false, "pad=1_2", 5);
  CHECK(uneven.ops == "pad convolution");
  CHECK(uneven.attr.window[0] == WindowDim{.size = 3, .pad_low = 1, .pad_high = 1});
  CHECK(Run({1, 2, 3, 4, 5, 6}, {1, 10, 100}, false, "pad=1_0 stride=2", 3).ops == "convolution");
}

TEST_CASE("a filter's gradient is recognized, and its input is padded on either side") {
  const Numbers x{1, 2, 3, 4, 5, 6, 7, 8};
  const Outcome high = Run(x, {1, 0, -1, 2}, false, "pad=0_1 rhs_dilate=2", 3);
  CHECK(high.values == Numbers{10, 12, -4});
  CHECK(high.ops == "pad convolution");
  CHECK(high.attr.kind == kFilterGradient);
  CHECK(high.attr.window[0] == WindowDim{.size = 3, .stride = 2});
  const Outcome low = Run(x, {1, 0, -1, 2, 3, 1, 2, 5}, false, "pad=2_0", 3);
  CHECK(low.ops == "pad convolution");
  CHECK(low.attr.kind == kFilterGradient);
}

TEST_CASE("an input's gradient is recognized, and its result is sliced on either side") {
  const Outcome high = Run({1, 2}, {1, 10, 100}, true, "pad=2_1 lhs_dilate=2", 4);
  CHECK(high.values == Numbers{1, 10, 102, 20});
  CHECK(high.ops == "convolution slice");
  CHECK(high.attr.kind == kInputGradient);
  CHECK(high.attr.window[0] == WindowDim{.size = 3, .stride = 2});
  const Outcome low = Run({1, 2, 3}, {1, 10, 100}, true, "pad=0_2", 3);
  CHECK(low.ops == "convolution slice");
  CHECK(low.attr.kind == kInputGradient);
}

TEST_CASE("what would be a gradient with negative padding stays a forward convolution") {
  CHECK(Run({1, 2}, {1, 10, 100}, true, "pad=3_1 lhs_dilate=2", 5).attr.kind == kForward);
  CHECK(Run({1, 2, 3, 4, 5, 6, 7, 8}, {1, 0, -1, 2, 3, 1}, false, "pad=-1_0", 2).attr.kind == kForward);
}

TEST_CASE("four spatial dimensions and empty operands leave no convolution") {
  CHECK_FALSE(FindContraction(Legalized(Parse(R"(x = f32[1,4,0] parameter(0)  w = f32[2,0,3] parameter(1)
      c = f32[1,3,3] convolution(x, w), window={size=2}, dim_labels=b0f_0io->b0f)"))));
  CHECK(FindContraction(Legalized(Parse(R"(x = f32[1,3,3,3,3,2] parameter(0)  w = f32[2,2,2,2,2,2] parameter(1)
      c = f32[1,4,2,2,2,2] convolution(x, w), window={size=2x2x2x2 lhs_dilate=2x1x1x1},
          dim_labels=b0123f_0123io->b0123f)")))
            ->opcode == Opcode::kDot);
}

TEST_CASE("a gradient whose shapes do not belong to one convolution is refused") {
  CHECK_THAT(ErrorOf(ReadModule(AsModule(R"(y = f32[1,4,2] parameter(0)  w = f32[3,2,2] parameter(1)
      x = f32[1,9,2] convolution(y, w), window={size=3}, dim_labels=b0f_0io->b0f, gradient_of=input)"))),
             Catch::Contains("the output's gradient should have the sizes"));
}

TEST_CASE("random convolutions keep their values through each pass, and end with even padding") {
  std::map<ConvolutionKind, int> seen;
  for (uint64_t seed = 0; seed < 600; ++seed) {
    Computation computation = RandomConvolution(seed, Type::kF32);
    CAPTURE(seed, Print(computation));
    std::vector<Tensor> arguments;
    for (const Value parameter : computation.parameters) {
      Tensor& argument = arguments.emplace_back(computation.shape(parameter));
      for (int64_t i = 0; i < argument.shape().Count(); ++i) argument.SetDouble(i, (i * i + 5 * i) % 23 - 11);
    }
    const std::vector<Tensor> expected = Must(Evaluate(computation, arguments));
    const auto agrees = [&](const Computation& changed) {
      Must(Verify(changed));
      return Must(Evaluate(changed, arguments)) == expected;
    };
    for (const auto pass : {RecognizeConvolutionGradients, CanonicalizeConvolutions, LegalizeConvolutionPadding}) {
      computation = pass(computation, kGpu);
      REQUIRE(agrees(Parse(Print(computation))));
    }
    REQUIRE(agrees(ConvolutionsToDots(computation)));
    REQUIRE(agrees(CanonicalizeConvolutions(computation, {})));
    REQUIRE(Print(LegalizeConvolutionPadding(computation, kGpu)) == Print(computation));
    const Instruction* convolution = FindContraction(computation);
    if (!convolution) continue;
    ++seen[convolution->attr<ConvolutionAttr>().kind];
    REQUIRE(std::ranges::all_of(convolution->attr<ConvolutionAttr>().window, [](const WindowDim& dim) {
      return dim.pad_low == dim.pad_high && dim.pad_low >= 0 && dim.base_dilation == 1 && !dim.reversed;
    }));
  }
  for (const ConvolutionKind kind : {kForward, kInputGradient, kFilterGradient}) CHECK(seen[kind] >= 40);
}

}  // namespace
}  // namespace hlofarm::compiler
