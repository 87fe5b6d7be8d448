// Tests which ops share a kernel and which share a computation, by compiling and running them.
#include <catch2/catch.hpp>

#include "absl/strings/str_replace.h"
#include "tests/support/compiled.h"

namespace hlofarm::backends {
namespace {

std::string Sized(const char* text, int rows, int columns) {
  return absl::StrReplaceAll(text, {{"R", Cat(rows)}, {"C", Cat(columns)}});
}

TEST_CASE("a softmax is one kernel, for any length of row") {
  const auto [rows, columns] =
      GENERATE(table<int, int>({{5, 16}, {7, 197}, {300, 512}, {3, 5001}, {600, 1024}, {1, 30000}}));
  CAPTURE(rows, columns);
  CHECK(Outline(CompileAndCheck(Sized(R"(x = f32[R,C] parameter(0)  low = f32[] constant(-inf)  zero = f32[] constant(0)
      top = f32[R] reduce(x, low), dimensions={1}, to_apply=largest  tops = f32[R,C] broadcast(top), dimensions={0}
      d = f32[R,C] subtract(x, tops)  e = f32[R,C] exponential(d)
      total = f32[R] reduce(e, zero), dimensions={1}, to_apply=sum  totals = f32[R,C] broadcast(total), dimensions={0}
      y = f32[R,C] divide(e, totals))",
                                      rows, columns),
                                1e-7)) == "K");
}

TEST_CASE("a layer norm is one kernel, with the residual and the statistics as further results") {
  CHECK(Outline(CompileAndCheck(R"(a = f32[9,96] parameter(0)  b = f32[9,96] parameter(1)  gain = f32[96] parameter(2)
      zero = f32[] constant(0)  x = f32[9,96] add(a, b)  squares = f32[9,96] multiply(x, x)
      power = f32[9] reduce(squares, zero), dimensions={1}, to_apply=sum  scale = f32[9] rsqrt(power)
      scales = f32[9,96] broadcast(scale), dimensions={0}  gains = f32[9,96] broadcast(gain), dimensions={1}
      n = f32[9,96] multiply(x, scales)  y = f32[9,96] multiply(n, gains)
      t = (f32[9,96], f32[9,96], f32[9]) tuple(y, x, scale))")) == "K");
}

TEST_CASE("a mask made of iotas is computed by each kernel that uses it") {
  const artifact::Artifact artifact = CompileAndCheck(R"(a = f32[40,40] parameter(0)  b = f32[40,40] parameter(1)
      i = s32[40,40] iota(), iota_dimension=0  j = s32[40,40] iota(), iota_dimension=1
      mask = pred[40,40] compare(i, j), direction=GE
      x = f32[40,40] select(mask, a, b)  c = f32[40,40] parameter(2)  d = f32[40,40] parameter(3)
      y = f32[40,40] select(mask, c, d)  t = (f32[40,40], f32[40,40]) tuple(x, y))");
  CHECK(Outline(artifact) == "K K");
  CHECK(artifact.scratch_bytes == 0);
}

TEST_CASE("kernels read a narrow array, and not a wide function of it") {
  const artifact::Artifact artifact = CompileAndCheck(R"(a = bf16[40,48] parameter(0)  gain = f32[48] parameter(1)
      zero = f32[] constant(0)  wide = f32[40,48] convert(a)  gains = f32[40,48] broadcast(gain), dimensions={1}
      x = f32[40,48] multiply(wide, gains)  total = f32[48] reduce(x, zero), dimensions={0}, to_apply=sum
      totals = f32[40,48] broadcast(total), dimensions={1}  y = f32[40,48] subtract(x, totals))");
  CHECK(Outline(artifact) == "K K");
  CHECK(artifact.scratch_bytes < 40 * 48);
}

TEST_CASE("the gradient of an average over separate windows sums nothing") {
  const auto ops = [](std::string_view padding, int length) {
    const artifact::Artifact artifact =
        CompileAndCheck(Cat("x = f32[2,3,5] parameter(0)  zero = f32[] constant(0)  p = f32[2,", length + 2,
                            ",5] pad(x, zero), padding=0_0x", padding, "x0_0  y = f32[2,", length,
                            ",5] reduce-window(p, zero), window={size=1x3x1}, to_apply=sum"));
    return artifact.computations.back().ops;
  };
  CHECK_THAT(ops("2_2_2", 9), !Catch::VectorContains<std::string>("reduce"));
  CHECK_THAT(ops("3_4_2", 12), !Catch::VectorContains<std::string>("reduce"));
  CHECK_THAT(ops("2_2_1", 7), Catch::VectorContains<std::string>("reduce"));
}

TEST_CASE("the transposes around two batched dots are strides") {
  const artifact::Artifact artifact = CompileAndCheck(R"(q = f32[2,24,3,8] parameter(0)  k = f32[2,24,3,8] parameter(1)
      v = f32[2,24,3,8] parameter(2)
      s = f32[2,3,24,24] dot(q, k), lhs_batch_dims={0,2}, rhs_batch_dims={0,2}, lhs_contracting_dims={3}, rhs_contracting_dims={3}
      p = f32[2,3,24,24] tanh(s)
      o = f32[2,3,8,24] dot(v, p), lhs_batch_dims={0,2}, rhs_batch_dims={0,1}, lhs_contracting_dims={1}, rhs_contracting_dims={3}
      y = f32[2,24,3,8] transpose(o), dimensions={0,3,1,2})");
  CHECK(Outline(artifact) == "MK M");
}

TEST_CASE("a dot writes into the result's buffer, and its epilogue runs in place") {
  const artifact::Artifact artifact = CompileAndCheck(R"(x = f32[64,32] parameter(0)  w = f32[48,32] parameter(1)
      t = f32[32,48] transpose(w), dimensions={1,0}
      d = f32[64,48] dot(x, t), lhs_contracting_dims={1}, rhs_contracting_dims={0}  y = f32[64,48] tanh(d))");
  REQUIRE(Outline(artifact) == "MK");
  // A matmul's buffers start with its left operand, its right operand and its result.
  CHECK(std::get<artifact::ExternalCall>(artifact.computations[0].steps[0]).buffers.at(2) == artifact::Place{2, 0});
}

TEST_CASE("kernels that differ only in dimensions or scalars are one computation") {
  const artifact::Artifact artifact = CompileAndCheck(R"(a = f32[6,4] parameter(0)  b = f32[24] parameter(1)
      three = f32[] constant(3)  five = f32[] constant(5)
      threes = f32[6,4] broadcast(three), dimensions={}  fives = f32[24] broadcast(five), dimensions={}
      x = f32[6,4] multiply(a, threes)  y = f32[24] multiply(b, fives)  t = (f32[6,4], f32[24]) tuple(x, y))");
  CHECK(Outline(artifact) == "K K");
  CHECK(artifact.computations.size() == 1);
}

TEST_CASE("a long chain of two values that feed each other needs few distinct kernels") {
  std::string text = "a0 = s32[50] parameter(0)  b0 = s32[50] parameter(1)\n";
  for (int step = 1; step <= 3000; ++step) {
    Append(text, "a", step, " = s32[50] add(a", step - 1, ", b", step - 1, ")  b", step, " = s32[50] xor(a", step,
           ", b", step - 1, ")\n");
  }
  CHECK(CompileAndCheck(text, 0).kernels.size() <= 4);
}

TEST_CASE("indices beyond 32 bits are right") {
  const artifact::Artifact artifact =
      Compile(R"(start = s64[] parameter(0)  all = s64[6000000000] iota(), iota_dimension=0
      part = s64[40] dynamic-slice(all, start), dynamic_slice_sizes={40})");
  CHECK(RunOne(artifact, Tensor::Scalar(Type::kS64, 5e9)).GetInteger(39) == 5'000'000'039);
}

}  // namespace
}  // namespace hlofarm::backends
