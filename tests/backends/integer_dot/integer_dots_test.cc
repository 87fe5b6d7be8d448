// Tests dots and convolutions of integers on every back end that takes them, with operands from their whole range.
#include <catch2/catch.hpp>
#include <random>

#include "compiler/interpreter/interpreter.h"
#include "runtime/calls/cublaslt/cublaslt_calls.h"
#include "tests/backends/library_checks.h"
#include "tests/support/cuda_emulator.h"
#include "tests/support/programs.h"
// The emulator must come first.
#include "backends/integer_dot/tiled_dot.cuh"

namespace hlofarm::backends {
namespace {

// With `extreme`, every operand has only its top bit set, which gives the largest products.
void CheckExact(const std::string& text, const std::string& on_gpu, bool extreme = false,
                const options::Target& target = TestTarget()) {
  CAPTURE(text, target.name);
  const artifact::Artifact artifact = Must(CompileInProcess(WholeModule(text), {.target = target}));
  const auto is_expected = [&](const artifact::CompiledComputation& computation) {
    const options::Trial& winner = computation.choice.winner;
    return target.is_gpu() ? winner.backend == on_gpu : winner.config.starts_with("tile=");
  };
  CHECK(std::ranges::any_of(artifact.computations, is_expected));
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): a failure should replay.
  std::vector<Tensor> arguments;
  for (const Shape& shape : artifact.parameters) {
    const int bits = shape.type == Type::kPred ? 1 : BitWidth(shape.type);
    Tensor& argument = arguments.emplace_back(shape);
    for (int64_t i = 0; i < shape.Count(); ++i)
      argument.SetBits(i, (extreme ? uint64_t{1} << 63 : random()) >> (64 - bits));
  }
  CHECK((Must(RunArtifact(artifact, arguments)) == Must(compiler::Evaluate(Parse(WholeModule(text)), arguments))));
}

// `layout` has a bit for each operand that is stored transposed.
std::string Dot(const std::string& lhs, const std::string& rhs, const std::string& result, const Dims& sides,
                int layout = 0) {
  const auto matrix = [](int64_t rows, int64_t columns, bool transposed) {
    return Cat("[", transposed ? columns : rows, ",", transposed ? rows : columns, "]");
  };
  const auto [m, n, k] = std::tie(sides[0], sides[1], sides[2]);
  return Cat("a = ", lhs, matrix(m, k, layout % 2 == 1), " parameter(0)  b = ", rhs, matrix(k, n, layout / 2 == 1),
             " parameter(1)  d = ", result, matrix(m, n, false), " dot(a, b), lhs_contracting_dims={", 1 - layout % 2,
             "}, rhs_contracting_dims={", layout / 2, "} ");
}

TEST_CASE("a dot of s8 is exact in every layout and at odd sizes") {
  for (const Dims& sides : {Dims{37, 70, 131}, Dims{16, 32, 1664}, Dims{1, 300, 90}, Dims{300, 1, 90}}) {
    for (int layout = 0; layout < 4; ++layout) CheckExact(Dot("s8", "s8", "s32", sides, layout), "cublaslt");
  }
  CheckExact(Dot("s8", "s8", "s32", {20, 24, 48}) + "t = s32[24,20] transpose(d), dimensions={1,0}", "cublaslt");
}

TEST_CASE("dots of all integer types wrap exactly") {
  const Dims sides{33, 45, 301};
  for (const std::string type : {"s8", "u8", "pred"}) CheckExact(Dot(type, type, type, sides), "cublaslt");
  CheckExact(Dot("s8", "s8", "s64", sides), "cublaslt");
  for (const std::string type : {"u16", "s32", "u32", "s64"})
    CheckExact(Dot(type, type, type, sides, 1), "integer-dot");
  CheckExact(Dot("u8", "s8", "s32", sides, 2), "integer-dot");
  CheckExact(Dot("s16", "s16", "s64", sides), "integer-dot");
  CheckExact(Dot("s16", "s16", "s32", sides), "integer-dot", /*extreme=*/true);
  CheckExact(Dot("s32", "s32", "s32", {2, 3, 9000}), "integer-dot");
}

TEST_CASE("a sum of s8 products that overflows wraps") {
  CheckExact(Dot("s8", "s8", "s32", {2, 4, 140'001}), "cublaslt", /*extreme=*/true);
  CheckExact(Dot("s8", "s8", "s32", {4, 8, 140'001}), "thin-dot", /*extreme=*/true);
}

TEST_CASE("a GPU reads a large matrix of integers in place to multiply it by a vector", "[toolkit]") {
  SkipWithoutToolkit();
  for (const Dims& sides : {Dims{1, 1030, 200}, Dims{200, 1, 1030}}) {
    for (const int layout : {0, 3})
      CHECK_THAT(Outline(BuildForGpu(Dot("s8", "s8", "s32", sides, layout), 0)), Catch::Matches("K( K)?"));
  }
}

TEST_CASE("a CPU multiplies pairs of s16 under any instruction set") {
  for (const char* name : {"cpu:x86-64", "cpu:sandybridge"})
    CheckExact(Dot("s16", "s8", "s32", {9, 21, 35}), "", /*extreme=*/false, TargetNamed(name));
  CHECK(CompileInProcess(WholeModule(Dot("s8", "s8", "s32", {9, 70, 36}, 2)), {.target = TargetNamed("cpu:x86-64-v4")})
            .ok());
}

TEST_CASE("batches and convolutions of integers are exact") {
  for (const std::string type : {"s8", "s32"}) {
    const char* backend = type == "s8" ? "cublaslt" : "integer-dot";
    CheckExact(Cat("a = ", type, "[20,3,5,32] parameter(0)  b = ", type, "[5,3,28,32] parameter(1)", R"(
        d = s32[3,5,20,28] dot(a, b), lhs_batch_dims={1,2}, rhs_batch_dims={1,0}, lhs_contracting_dims={3},
        rhs_contracting_dims={3})"),
               backend);
    CheckExact(Cat("x = ", type, "[2,9,8,11] parameter(0)  w = ", type, "[3,3,11,18] parameter(1)", R"(
        c = s32[2,9,8,18] convolution(x, w), window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_01io->b01f)"),
               backend);
  }
}

TEST_CASE("a GPU's integer dots compile without a GPU, and cuBLASLt gets aligned operands", "[toolkit]") {
  SkipWithoutToolkit();
  const artifact::Artifact widened = BuildForGpu(Cat(R"(p = s8[30,21] parameter(0)  q = s8[30,50] parameter(1)
      w = s32[30,21] convert(p)  a = s32[21,30] transpose(w), dimensions={1,0}  b = s32[30,50] convert(q)
      d = s32[21,50] dot(a, b))",
                                                     kContracting),
                                                 0);
  const runtime::MatmulAttributes matmul = CallsOf<runtime::CublasLtMatmul>(widened).at(0).matmul;
  CHECK(matmul.lhs.type == Type::kS8);
  CHECK(Dims{matmul.m, matmul.n, matmul.k, matmul.lhs.column_stride, matmul.rhs.row_stride} == Dims{24, 52, 32, 1, 1});
  CHECK(Outline(BuildForGpu(Dot("s8", "s8", "s32", {24, 52, 32}, 2), 0)) == "M");
  const artifact::Artifact wide = BuildForGpu(Dot("s64", "s64", "s64", {3, 200, 700}), 0);
  CHECK(wide.computations.at(0).choice.winner.backend == "integer-dot");
}

template <int64_t kRows, int64_t kColumns, bool kTransposed>
struct Layout {
  static constexpr int64_t kRowStride = kTransposed ? 1 : kColumns, kColumnStride = kTransposed ? kRows : 1;
  static int64_t Start(int64_t matrix) { return matrix * kRows * kColumns; }
};

template <int kSide, int kTerms>
struct TwoMatmuls {
  using Operand = int16_t;
  using Sum = uint32_t;
  static constexpr int64_t kM = 5, kN = 37, kK = 70, kResults = 2 * kM * kN, kTermsInBlock = kTerms;
  static constexpr int kTileRows = kSide, kTileColumns = 32, kDepth = 16, kThreads = 256;
  using Lhs = Layout<kM, kK, false>;
  using Rhs = Layout<kK, kN, false>;
  using Out = Layout<kM, kN, true>;
};

TEMPLATE_TEST_CASE("the tiled kernel for integers is right, whether or not threads and blocks share a sum", "",
                   (TwoMatmuls<32, 80>), (TwoMatmuls<2, 32>)) {
  using Dot = TestType;
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure should replay.
  std::vector<int16_t> lhs(2 * Dot::kM * Dot::kK), rhs(2 * Dot::kK * Dot::kN);
  for (auto* operand : {&lhs, &rhs}) std::ranges::generate(*operand, std::ref(random));
  std::vector<uint32_t> actual(Dot::kResults, 1), expected(Dot::kResults);
  for (int64_t i = 0; i < Dot::kResults * Dot::kK; ++i) {
    const int64_t result = i / Dot::kK, term = i % Dot::kK, matrix = result / (Dot::kM * Dot::kN);
    expected[result] += lhs[(matrix * Dot::kM + result % Dot::kM) * Dot::kK + term] *
                        rhs[(matrix * Dot::kK + term) * Dot::kN + result / Dot::kM % Dot::kN];
  }
  const int64_t parts = CeilDiv(Dot::kK, Dot::kTermsInBlock);
  if (parts > 1) kernels::Emulate(2, Dot::kThreads, [&] { kernels::ClearSums<Dot>(actual.data()); });
  const int64_t blocks = 2 * CeilDiv(Dot::kM, Dot::kTileRows) * CeilDiv(Dot::kN, Dot::kTileColumns) * parts;
  kernels::Emulate(static_cast<int>(blocks), Dot::kThreads,
                   [&] { kernels::MultiplyTiles<Dot>(lhs.data(), rhs.data(), actual.data()); });
  CHECK(actual == expected);
}

}  // namespace
}  // namespace hlofarm::backends
