// Compares Fourier transforms with the interpreter's.
#include <catch2/catch.hpp>
#include <random>

#include "absl/strings/str_join.h"
#include "compiler/interpreter/interpreter.h"
#include "runtime/calls/fft/transform.h"
#include "runtime/cpu/pool.h"
#include "tests/support/compiled.h"
#include "tests/support/cuda_emulator.h"
#include "tests/support/programs.h"
// The emulator must come first.
#include "backends/fft/spectra.cuh"

namespace hlofarm::backends {
namespace {

using runtime::FftProblem;

// One transform, with an operand and the interpreter's result. The operand of an inverse to real numbers is no real
// signal's spectrum, so it shows whether the right parts are ignored.
struct Case {
  explicit Case(const FftProblem& problem) {
    const Type complex = problem.type == Type::kF32 ? Type::kC64 : Type::kC128;
    Shape from{problem.is_real ? problem.type : complex, Join({problem.batch}, problem.lengths)};
    Shape to = from.WithType(complex);
    to.dims.back() = problem.Frequencies();
    if (problem.is_inverse) std::swap(from, to);
    text = Cat("x = ", from.ToString(), " parameter(0)  y = ", to.ToString(),
               " fft(x), fft_type=", problem.is_inverse ? "I" : "", problem.is_real ? "RFFT" : "FFT", ", fft_length={",
               absl::StrJoin(problem.lengths, ","), "}");
    operand = Tensor(from);
    std::mt19937 random(from.Count());
    const auto draw = [&] { return std::ldexp(random(), -31) - 1; };
    for (int64_t i = 0; i < from.Count(); ++i) operand.SetComplex(i, {draw(), draw()});
    expected = Must(compiler::Evaluate(Parse(WholeModule(text)), std::span(&operand, 1)))[0];
  }

  // No element may be off by more than a few roundings of the largest.
  void Check(const Tensor& result) const {
    double largest = 0;
    double worst = 0;
    for (int64_t i = 0, count = expected.shape().Count(); i < count; ++i) {
      largest = std::max(largest, std::abs(expected.GetComplex(i)));
      if (const double error = std::abs(result.GetComplex(i) - expected.GetComplex(i)); !(error <= worst))
        worst = std::isnan(error) ? INFINITY : error;
    }
    INFO(text);
    CHECK(worst <= largest * (RealType(result.type()) == Type::kF32 ? 1e-6 : 4e-15));
  }

  std::string text;
  Tensor operand;
  Tensor expected;
};

// Calls `check` with all four kinds of transform.
void ForEachKind(Type type, int64_t batch, const Dims& lengths, const std::function<void(const FftProblem&)>& check) {
  for (const bool is_real : {false, true}) {
    for (const bool is_inverse : {false, true}) check({type, is_real, is_inverse, batch, lengths});
  }
}

TEST_CASE("the CPU's transforms are right for every radix and method, with each width of vector", "[fft]") {
  const auto [batch, lengths] = GENERATE(table<int64_t, Dims>({
      // These have few elements, one radix each, mixed radices, and primes that need a convolution.
      {3, {1}},
      {17, {2}},
      {2, {3}},
      {9, {4}},
      {1, {10}},
      {5, {16}},
      {2, {61}},
      {8, {64}},
      {1, {98}},
      {9, {360}},
      {3, {67}},
      {9, {134}},
      // These are split, or convolved as a whole.
      {1, {1024}},
      {1, {1155}},
      {1, {2 * 7 * 134}},
      {1, {257}},
      {1, {514}},
      // These have several dimensions.
      {2, {6, 10}},
      {1, {67, 5}},
      {2, {4, 1}},
      {2, {3, 4, 34}},
      {1, {2, 512}},
  }));
  Must(runtime::EnterPool());
  ForEachKind(GENERATE(Type::kF32, Type::kF64), batch, lengths, [](const FftProblem& problem) {
    const Case transform(problem);
    for (const runtime::fft::KernelSet& kernels : runtime::fft::HostKernels()) {
      CAPTURE(kernels.first.lanes);
      Tensor result(transform.expected.shape());
      std::vector<std::byte> workspace(runtime::CpuFft::WorkspaceBytes(problem));
      runtime::fft::MakeTransform(problem, kernels)(reinterpret_cast<const std::byte*>(transform.operand.data()),
                                                    reinterpret_cast<std::byte*>(result.data()), workspace.data());
      transform.Check(result);
    }
  });
}

TEST_CASE("transforms run on their own back end", "[fft]") {
  const auto [type, batch, lengths] = GENERATE(table<Type, int64_t, Dims>({{Type::kF32, 3, {400}},
                                                                           {Type::kF32, 1, {1 << 16}},
                                                                           {Type::kF64, 2, {131}},
                                                                           {Type::kF32, 2, {64, 256}},
                                                                           {Type::kF32, 3, {1, 6, 1}},
                                                                           {Type::kF64, 2, {4, 6, 9}}}));
  ForEachKind(type, batch, lengths, [](const FftProblem& problem) {
    const Case transform(problem);
    const artifact::Artifact artifact = Compile(transform.text);
    CHECK(artifact.computations.at(0).choice.winner.backend == (OnGpu() ? "cufft" : "fft"));
    transform.Check(RunOne(artifact, transform.operand));
  });
}

TEST_CASE("a NaN stays in its own transform, and in an ignored part it does nothing", "[fft]") {
  const Case transform({.is_real = true, .is_inverse = true, .batch = 2, .lengths = {GENERATE(12, 1024)}});
  const int64_t frequencies = transform.operand.shape().dims[1];
  Tensor operand(transform.operand.shape(), transform.operand.bytes());
  for (const int64_t k : {int64_t{0}, frequencies - 1}) operand.SetComplex(k, {operand.GetComplex(k).real(), NAN});
  operand.SetComplex(frequencies + 1, NAN);
  const Tensor result = RunOne(Compile(transform.text), operand);
  const int64_t length = result.shape().dims[1];
  for (int64_t i = 0; i < length; ++i) REQUIRE(std::abs(result.GetDouble(i) - transform.expected.GetDouble(i)) < 1e-6);
  CHECK(std::isnan(result.GetDouble(length + 1)));
}

TEST_CASE("an inverse that JAX writes in two steps is one transform, in a loop too", "[fft]") {
  const artifact::Artifact artifact = CompileAndCheck(R"(HloModule test
      again { s = (s32[], f32[2,6,4,10]) parameter(0)  i = s32[] get-tuple-element(s), index=0  n = s32[] constant(5)
              ROOT c = pred[] compare(i, n), direction=LT }
      step { s = (s32[], f32[2,6,4,10]) parameter(0)  i = s32[] get-tuple-element(s), index=0
             x = f32[2,6,4,10] get-tuple-element(s), index=1  one = s32[] constant(1)  j = s32[] add(i, one)
             f = c64[2,6,4,6] fft(x), fft_type=RFFT, fft_length={6,4,10}
             t = c64[2,6,6,4] transpose(f), dimensions={0,3,1,2}  u = c64[2,6,6,4] fft(t), fft_type=IFFT, fft_length={6,4}
             v = c64[2,6,4,6] transpose(u), dimensions={0,2,3,1}  y = f32[2,6,4,10] fft(v), fft_type=IRFFT, fft_length={10}
             ROOT r = (s32[], f32[2,6,4,10]) tuple(j, y) }
      ENTRY e { x = f32[2,6,4,10] parameter(0)  zero = s32[] constant(0)  s = (s32[], f32[2,6,4,10]) tuple(zero, x)
                w = (s32[], f32[2,6,4,10]) while(s), condition=again, body=step
                ROOT y = f32[2,6,4,10] get-tuple-element(w), index=1 })");
  CHECK(std::ranges::count(Outline(artifact), 'X') == 2);
}

TEST_CASE("a transform along a leading dimension takes one kernel on each side", "[fft]") {
  const auto [rows, columns] = GENERATE(table<int, int>({{40, 96}, {75, 43}}));
  const artifact::Artifact artifact = CompileAndCheck(
      absl::StrReplaceAll(R"(a = f32[#,$] parameter(0)  b = f32[#,$] parameter(1)  z = c64[#,$] complex(a, b)
          t = c64[$,#] transpose(z), dimensions={1,0}  f = c64[$,#] fft(t), fft_type=FFT, fft_length={#}
          u = c64[#,$] transpose(f), dimensions={1,0}  y = c64[#,$] multiply(u, z))",
                          {{"#", Cat(rows)}, {"$", Cat(columns)}}));
  CHECK(Outline(artifact) == "K X K");
}

TEST_CASE("the scaling of an inverse between kernels takes no kernel of its own", "[fft]") {
  const artifact::Artifact artifact = CompileAndCheck(R"(a = f32[3,20] parameter(0)  b = f32[3,20] parameter(1)
      z = c64[3,20] complex(a, b)  w = c64[3,20] fft(z), fft_type=IFFT, fft_length={20}
      re = f32[3,20] real(w)  im = f32[3,20] imag(w)  y = f32[3,20] subtract(re, im))");
  CHECK(Outline(artifact) == "K X K");
}

TEST_CASE("the copy that cuFFT gets has the symmetry of a real signal's spectrum", "[fft]") {
  using Element = kernels::SpectrumElement<float>;
  const FftProblem inverse{.is_real = true, .is_inverse = true, .batch = 2, .lengths = {3, 4, 6}};
  const Case transform(inverse);
  Tensor copy(transform.operand.shape());
  kernels::Emulate(2, 32, [&] {
    kernels::CopyAsRealSpectrum<float, 2, 2, 3, 4, 6>(reinterpret_cast<const Element*>(transform.operand.data()),
                                                      reinterpret_cast<Element*>(copy.data()));
  });
  const Case forward({.is_real = true, .batch = 2, .lengths = inverse.lengths});
  const Tensor spectrum =
      Must(compiler::Evaluate(Parse(WholeModule(forward.text)), std::span(&transform.expected, 1)))[0];
  for (int64_t i = 0; i < copy.shape().Count(); ++i)
    REQUIRE(std::abs(copy.GetComplex(i) * static_cast<double>(Product(inverse.lengths)) - spectrum.GetComplex(i)) <
            1e-5);
}

}  // namespace
}  // namespace hlofarm::backends
