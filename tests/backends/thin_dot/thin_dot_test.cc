// Tests the kernel for thin dots. It is emulated everywhere, built wherever the toolkit is, and run if there is a GPU.
#include <catch2/catch.hpp>

#include "base/summation.h"
#include "tests/backends/library_checks.h"
#include "tests/support/cuda_emulator.h"
// The emulator must come first.
#include "backends/thin_dot/thin_dot.cuh"

namespace hlofarm::backends {
namespace {

// A batch of matmuls. `layout` has a bit for each of the two operands and the result that is stored transposed.
struct Matmuls {
  std::string operands;
  std::string result;
  int64_t batch;
  int64_t m;
  int64_t n;
  int64_t k;
  int layout = 0;

  std::string Text() const {
    const auto matrices = [&](int64_t rows, int64_t columns, bool transposed) {
      return Cat("[", batch, ",", transposed ? columns : rows, ",", transposed ? rows : columns, "]");
    };
    const bool lhs_transposed = (layout & 1) != 0;
    const bool rhs_transposed = (layout & 2) != 0;
    return Cat("a = ", operands, matrices(m, k, lhs_transposed), " parameter(0)  b = ", operands,
               matrices(k, n, rhs_transposed), " parameter(1)  d = ", result, matrices(m, n, false),
               " dot(a, b), lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={", lhs_transposed ? 1 : 2,
               "}, rhs_contracting_dims={", rhs_transposed ? 2 : 1, "} ",
               (layout & 4) != 0 ? Cat("t = ", result, matrices(m, n, true), " transpose(d), dimensions={0,2,1}") : "");
  }
};

bool UsesThinDot(const artifact::Artifact& artifact) {
  return std::ranges::any_of(artifact.computations, [](const artifact::CompiledComputation& computation) {
    return computation.choice.winner.backend == "thin-dot";
  });
}

void CheckThin(const std::string& text, double tolerance) {
  CAPTURE(text);
  CHECK(UsesThinDot(BuildForGpu(text, tolerance, {}, options::MatmulPrecision::kHighest)));
}

TEST_CASE("large dots with two short sides get the thin kernel, in every type", "[toolkit]") {
  SkipWithoutToolkit();
  CheckThin(Matmuls{"f32", "f32", 1, 40'001, 16, 12}.Text(), 2e-5);
  CheckThin(Matmuls{"f64", "f64", 160, 47, 46, 48, 1}.Text(), 1e-13);
  CheckThin(Matmuls{"bf16", "bf16", 1, 7, 70'002, 9, 2}.Text(), 0x1p-7);
  CheckThin(Matmuls{"f16", "f32", 1, 6, 8, 80'003}.Text(), 1e-3);
  CheckThin(Matmuls{"s8", "s32", 700, 24, 24, 24, 4}.Text(), 0);
  CheckThin(Matmuls{"c64", "c64", 1, 20'000, 16, 16}.Text(), 2e-5);
}

TEST_CASE("the thin kernel is right in every layout, and through views", "[.gpu]") {
  SkipWithoutGpu();
  for (int layout = 0; layout < 8; ++layout) {
    CheckThin(Matmuls{"f32", "f32", 3, 15'002, 10, 14, layout}.Text(), 2e-5);
    CheckThin(Matmuls{"s32", "s32", 130, 5, 8, 701, layout}.Text(), 0);
  }
  CheckThin(Matmuls{"f32", "f32", 900, 1, 33, 40}.Text(), 2e-5);
  CheckThin(Matmuls{"f32", "f32", 200, 130, 1, 64}.Text(), 2e-5);
  CheckThin(Matmuls{"s64", "s64", 5000, 13, 13, 2}.Text(), 0);
  CheckThin(Matmuls{"f16", "f16", 1500, 16, 16, 16}.Text(), 0x1p-10);
  CheckThin(Matmuls{"c64", "c64", 1, 8, 8, 70'001}.Text(), 1e-3);
  CheckThin(Matmuls{"c128", "c128", 300, 24, 24, 24, 3}.Text(), 1e-13);
  CheckThin(R"(p = f32[24,40,24,20] parameter(0)  q = f32[40,20,16] parameter(1)
      a = f32[24,40,24,16] slice(p), slice={[0:24],[0:40],[0:24],[2:18]}
      b = f32[24,40,20,16] broadcast(q), dimensions={1,2,3}
      d = f32[24,40,24,20] dot(a, b), lhs_batch_dims={0,1}, rhs_batch_dims={0,1}, lhs_contracting_dims={3},
      rhs_contracting_dims={3}  y = f32[24,40,24,20] tanh(d))",
            2e-5);
}

TEST_CASE("the thin kernel's long sums stay within the tolerance", "[.gpu]") {
  SkipWithoutGpu();
  const int64_t side = GENERATE(4, 16);
  const Matmuls matmuls{"f32", "f32", 128, side, side, kMaxDotTerms};
  const artifact::Artifact artifact = Compile(matmuls.Text());
  REQUIRE(UsesThinDot(artifact));
  std::vector<Tensor> arguments(artifact.parameters.begin(), artifact.parameters.end());
  for (Tensor& argument : arguments)
    std::fill_n(reinterpret_cast<float*>(argument.data()), argument.shape().Count(), 0.7F);
  CHECK(Must(RunArtifact(artifact, arguments))[0].GetDouble(0) == Approx(0.49 * kMaxDotTerms).epsilon(kSumTolerance));
}

TEST_CASE("small dots, and those that arithmetic bounds, stay with the library", "[toolkit]") {
  SkipWithoutToolkit();
  for (const Matmuls& matmuls : {Matmuls{"f32", "f32", 1, 2000, 16, 16}, Matmuls{"bf16", "bf16", 1, 17'000, 32, 32},
                                 Matmuls{"f32", "f32", 4, 16, 16, 9000}})
    CHECK(Outline(BuildForGpu(matmuls.Text(), 2e-2, {}, options::MatmulPrecision::kHighest)) == "M");
}

template <int64_t kRows, int64_t kColumns, bool kRowMajor, int kWidth>
struct Dense {
  using Element = float;
  static constexpr bool kByRows = kRowMajor;
  static constexpr int64_t kLineStride = kByRows ? kColumns : kRows;
  static constexpr int kLanes = kWidth;
  static int64_t Start(int64_t matrix) { return matrix * kRows * kColumns; }
  static int64_t At(int64_t matrix, int64_t row, int64_t column) {
    return Start(matrix) + (kByRows ? row * kLineStride + column : column * kLineStride + row);
  }
};

template <bool kByRows, int kSlicesOfTerms>
struct TwoMatmuls {
  using Sum = float;
  static constexpr int64_t kM = 37, kN = 10, kK = 44;
  static constexpr int kTileRows = 16, kTileColumns = 12, kDepth = 24, kSlices = kSlicesOfTerms, kThreads = 64;
  using Lhs = Dense<kM, kK, kByRows, kByRows ? 4 : 1>;
  using Rhs = Dense<kK, kN, kByRows, kByRows ? 2 : 4>;
  using Out = Dense<kM, kN, kByRows, kByRows ? 2 : 1>;
};

TEMPLATE_TEST_CASE("the thin kernel is right in an emulator, whether or not threads share a sum", "",
                   (TwoMatmuls<true, 1>), (TwoMatmuls<false, 5>)) {
  using Dot = TestType;
  std::vector<float> lhs(2 * Dot::kM * Dot::kK), rhs(2 * Dot::kK * Dot::kN);
  for (auto* operand : {&lhs, &rhs}) {
    for (size_t i = 0; i < operand->size(); ++i) (*operand)[i] = static_cast<float>(i * i % 23);
  }
  // It must reach no other row or matrix through the padding.
  lhs[Dot::Lhs::At(1, 0, 0)] = -INFINITY;
  for (int64_t column = 0; column < Dot::kN; ++column) rhs[Dot::Rhs::At(1, 0, column)] = 1;
  std::vector<float> actual(2 * Dot::kM * Dot::kN, NAN), expected(actual.size());
  for (int64_t i = 0; i < std::ssize(actual) * Dot::kK; ++i) {
    const int64_t term = i % Dot::kK, column = i / Dot::kK % Dot::kN, row = i / (Dot::kK * Dot::kN) % Dot::kM;
    const int64_t matrix = i / (Dot::kK * Dot::kN * Dot::kM);
    expected[Dot::Out::At(matrix, row, column)] +=
        lhs[Dot::Lhs::At(matrix, row, term)] * rhs[Dot::Rhs::At(matrix, term, column)];
  }
  kernels::Emulate(static_cast<int>(2 * CeilDiv(Dot::kM, Dot::kTileRows)), Dot::kThreads,
                   [&] { kernels::MultiplyThin<Dot>(lhs.data(), rhs.data(), actual.data()); });
  CHECK(actual == expected);
}

}  // namespace
}  // namespace hlofarm::backends
