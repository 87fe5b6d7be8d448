// The libraries that flush denormals must not lose them.
#include <cmath>

#include "runtime/calls/onednn/onednn_calls.h"
#include "runtime/calls/xnnpack/xnnpack_calls.h"
#include "runtime/device/compatibility.h"
#include "tests/support/artifacts.h"
#include "tests/support/skip.h"
#include "tests/support/status.h"

namespace hlofarm::runtime {
namespace {

constexpr double kDenormal = 0x1p-130;

// Returns the result of a call whose operands are filled with one number each.
std::vector<double> ResultOn(const auto& call, const Shape& operand, const std::vector<double>& numbers,
                             const Shape& result) {
  std::vector<Tensor> arguments;
  for (const double number : numbers) arguments.push_back(TensorOf(operand, std::vector(operand.Count(), number)));
  return ValuesOf(Must(CallThroughFile(
      OneStepArtifact(MakeExternalCall(call), std::vector(numbers.size(), operand), result), arguments))[0]);
}

template <typename Call>
void CheckMatmuls(Type type) {
  const auto [a, b] = GENERATE(table<double, double>({{kDenormal, 0x1p100}, {0x1p30, kDenormal}, {0x1p-70, 0x1p-70}}));
  const Call call{{.m = 16,
                   .n = 16,
                   .k = 16,
                   .lhs = {{0}, type, 16, 1},
                   .rhs = {{1}, type, 1, 16},
                   .out = {{2}, Type::kF32, 16, 1}}};
  CHECK(ResultOn(call, {type, {16, 16}}, {a, b}, {Type::kF32, {16, 16}}) == std::vector(256, 16 * a * b));
}

TEST_CASE("XNNPACK's matmuls keep denormals") { CheckMatmuls<XnnpackMatmul>(Type::kF32); }

TEST_CASE("oneDNN's bf16 matmuls keep denormals", "[.avx512]") {
  if (!HostHasCpuFeature("avx512bw")) Skip("oneDNN has bf16 matmuls only with AVX-512");
  CheckMatmuls<OneDnnMatmul>(Type::kBF16);
}

TEST_CASE("XNNPACK's element-wise ops and sums keep denormals") {
  using enum LibraryOp;
  const Shape shape{Type::kF32, {64}};
  const auto unary = [&](LibraryOp op, double x) {
    return ResultOn(XnnpackMap{op, 64, {artifact::Place{0}, 64}, {}, {1}}, shape, {x}, shape).back();
  };
  const auto binary = [&](LibraryOp op, double a, double b) {
    return ResultOn(XnnpackMap{op, 64, {artifact::Place{0}, 64}, {artifact::Place{1}, 8, 4}, {2}}, shape, {a, b}, shape)
        .back();
  };
  CHECK(unary(kAbs, -kDenormal) == kDenormal);
  CHECK(unary(kNegate, kDenormal) == -kDenormal);
  CHECK(unary(kCeil, kDenormal) == 1);
  CHECK(unary(kFloor, -kDenormal) == -1);
  CHECK(unary(kSqrt, kDenormal) == 0x1p-65);
  CHECK(unary(kLogistic, -90) == Approx(std::exp(-90.0)).epsilon(1e-5).scale(0));
  CHECK(binary(kAdd, kDenormal, kDenormal) == 2 * kDenormal);
  CHECK(binary(kSubtract, 0x1p-125 + kDenormal, 0x1p-125) == kDenormal);
  CHECK(binary(kMultiply, 0x1p-65, 0x1p-65) == kDenormal);
  CHECK(binary(kDivide, kDenormal, kDenormal) == 1);
  CHECK(binary(kDivide, 0x1p-10, 0x1p120) == kDenormal);
  CHECK(ResultOn(XnnpackSum{{0}, {1}, 2, 16, 2}, shape, {kDenormal}, {Type::kF32, {4}}) ==
        std::vector(4, 16 * kDenormal));
}

}  // namespace
}  // namespace hlofarm::runtime
