// Tests running totals and other large windows at realistic sizes.
#include <catch2/catch.hpp>
#include <random>

#include "tests/support/compiled.h"
#include "tests/support/programs.h"

namespace hlofarm::backends {
namespace {

TEST_CASE("a running total of weights never moves at a zero, never falls, and stays accurate") {
  const auto [rows, length] = GENERATE(table<int64_t, int64_t>({{64, 16}, {64, 29}, {16, 50257}, {1, 1'200'003}}));
  const bool backward = GENERATE(false, true);
  CAPTURE(rows, length, backward);
  Tensor weights(Shape{Type::kF32, {rows, length}});
  std::mt19937 generator(length);
  for (int64_t i = 0; i < rows * length; ++i) {
    const bool is_zero = generator() % 3 == 0 || i / 5000 % 4 == 3;
    weights.SetDouble(i, is_zero ? 0 : std::ldexp(generator(), -32 - static_cast<int>(generator() % 12)));
  }
  const std::string shape = weights.shape().ToString();
  const Tensor totals =
      RunOne(Compile(Cat("x = ", shape, " parameter(0)  zero = f32[] constant(0)  y = ", shape,
                         " reduce-window(x, zero), to_apply=sum, window={size=1x", length, " pad=0_0x",
                         backward ? 0 : length - 1, "_", backward ? length - 1 : 0, "}")),
             weights);
  int64_t wrong_steps = 0;
  double worst = 0;
  for (int64_t row = 0; row < rows; ++row) {
    double exact = 0;
    double previous = 0;
    for (int64_t i = 0; i < length; ++i) {
      const int64_t at = row * length + (backward ? length - 1 - i : i);
      const double total = totals.GetDouble(at);
      exact += weights.GetDouble(at);
      wrong_steps += weights.GetDouble(at) == 0 ? total != previous : !(total >= previous);
      if (exact > 0) worst = std::max(worst, std::abs(total / exact - 1));
      previous = total;
    }
  }
  CHECK(wrong_steps == 0);
  CHECK(worst < 1e-6);
}

TEST_CASE("a moving maximum over a million elements takes a window of half of them") {
  constexpr int64_t kWindow = 600'000;
  Tensor falling(Shape{Type::kF32, {2 * kWindow}});
  for (int64_t i = 0; i < 2 * kWindow; ++i) falling.SetDouble(i, -static_cast<double>(i));
  const Tensor largest = RunOne(Compile("x = f32[1200000] parameter(0)  low = f32[] constant(-inf)  y = f32[1200000] "
                                        "reduce-window(x, low), window={size=600000 pad=599999_0}, to_apply=largest"),
                                falling);
  int64_t wrong = 0;
  for (int64_t i = 0; i < 2 * kWindow; ++i) wrong += largest.GetDouble(i) != std::min<double>(0, kWindow - 1 - i);
  CHECK(wrong == 0);
}

TEST_CASE("a convolution in four dimensions does not store its windows") {
  const std::string text =
      "x = f32[2,13,12,12,12,1] parameter(0)  w = f32[5,5,5,5,1,2] parameter(1)  y = f32[2,5,12,12,12,2] "
      "convolution(x, w), window={size=5x5x5x5 stride=2x1x1x1 pad=3_2x2_2x2_2x2_2 rhs_dilate=2x1x1x1}, "
      "dim_labels=b0123f_0123io->b0123f, operand_precision={highest,highest}";
  const artifact::Artifact artifact = CompileAndCheck(text, 1e-4);
  constexpr int64_t kWindowBytes = int64_t{2} * 5 * 12 * 12 * 12 * 625 * 4;
  // On a GPU, a library's workspace is larger than that.
  if (!OnGpu()) CHECK(artifact.scratch_bytes < kWindowBytes / 4);
}

TEST_CASE("a convolution of two long signals does not store its windows") {
  CHECK(Compile("x = f32[1,1000000,1] parameter(0)  w = f32[600000,1,1] parameter(1)  y = f32[1,400001,1] "
                "convolution(x, w), window={size=600000}, dim_labels=b0f_0io->b0f")
            .scratch_bytes < 1 << 30);
}

TEST_CASE("the gradient of a maximum over a whole large image is one window's work") {
  CompileAndCheck(R"(HloModule m
    ge { x = f32[] parameter(0)  y = f32[] parameter(1)  ROOT p = pred[] compare(x, y), direction=GE }
    add { x = f32[] parameter(0)  y = f32[] parameter(1)  ROOT s = f32[] add(x, y) }
    ENTRY e { x = f32[1024,1024] parameter(0)  g = f32[1,1] parameter(1)  zero = f32[] constant(0)
              ROOT y = f32[1024,1024] select-and-scatter(x, g, zero), window={size=1024x1024}, select=ge, scatter=add })");
}

}  // namespace
}  // namespace hlofarm::backends
