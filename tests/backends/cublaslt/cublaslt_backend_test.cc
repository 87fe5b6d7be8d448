// Tests cuBLASLt's configs. They are built wherever the toolkit is, and run if there is a GPU.
#include <catch2/catch.hpp>

#include "absl/strings/str_replace.h"
#include "runtime/calls/cublaslt/cublaslt_calls.h"
#include "tests/backends/library_checks.h"

#if __has_feature(address_sanitizer)
#include <sanitizer/lsan_interface.h>
#endif

namespace hlofarm::backends {
namespace {

using Ops = std::vector<runtime::LibraryOp>;

constexpr double kTolerance = 2e-2;

// Returns the program's call under the first config whose name contains `config`.
runtime::CublasLtMatmul CallUnder(const std::string& text, const std::string& config) {
  return CallsOf<runtime::CublasLtMatmul>(BuildForGpu(text, kTolerance, ConfigContaining(config))).at(0);
}

// `#` stands for the type, and `$` for the shape of the dot's result.
Ops EpilogueFor(const std::string& type, const std::string& epilogue) {
  const std::string text =
      absl::StrReplaceAll(Cat("a = #[32,16] parameter(0)  b = #[16,64] parameter(1)  v = #[64] parameter(2)  bias = $ "
                              "broadcast(v), dimensions={1}",
                              "  d = $ dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0} ", epilogue),
                          {{"$", type + "[32,64]"}, {"#", type}});
  return OpsOf(CallUnder(text, "epilogue").matmul.epilogue);
}

std::string Splat(const std::string& name, const char* number) {
  return Cat(" ", name, "1 = #[] constant(", number, ") ", name, " = $ broadcast(", name, "1), dimensions={} ");
}

std::string Gelu(const char* cubic) {
  return Cat(
      Splat("k", cubic), Splat("root", "0.797884583"), Splat("one", "1"), Splat("half", "0.5"),
      R"(x2 = $ multiply(x, x)  x3 = $ multiply(x2, x)  kx3 = $ multiply(k, x3)  u = $ add(x, kx3)  w = $ multiply(u, root)
                t = $ tanh(w)  p = $ add(t, one)  h = $ multiply(p, half)  y = $ multiply(x, h))");
}

TEST_CASE("cuBLASLt gets a bias, ReLU and GELU as its epilogue, and nothing else", "[toolkit]") {
  SkipWithoutToolkit();
  using enum runtime::LibraryOp;
  const std::string type = GENERATE("f32", "bf16");
  const std::string biased = "x = $ add(bias, d) ";
  CHECK(EpilogueFor(type, biased) == Ops{kAdd});
  CHECK(EpilogueFor(type, Cat(Splat("z", "0"), "y = $ maximum(d, z)")) == Ops{kRelu});
  CHECK(EpilogueFor(type, Cat(biased, Splat("z", "0"), "y = $ maximum(z, x)")) == Ops{kAdd, kRelu});
  CHECK(EpilogueFor(type, Cat(biased, Splat("z", "1"), "y = $ maximum(x, z)")) == Ops{kAdd});
  CHECK(EpilogueFor(type, biased + Gelu("0.044715")) == Ops{kAdd, kGelu});
  CHECK(EpilogueFor(type, biased + Gelu("0.09")) == Ops{kAdd});
  CHECK(EpilogueFor(type, Cat(biased, "y = $ multiply(x, d)")).empty());
}

TEST_CASE("cuBLASLt adds a residual or another dot, but rounds a sum that may cancel", "[toolkit]") {
  SkipWithoutToolkit();
  const std::string type = GENERATE("f32", "bf16");
  const auto terms = [&](const std::string& rest) {
    const std::string text = absl::StrReplaceAll(
        Cat(R"(a = #[32,300] parameter(0)  b = #[300,64] parameter(1)  c = #[300,64] parameter(2)  v = #[64] parameter(3)
               r = $ parameter(4)  bias = $ broadcast(v), dimensions={1}
               d = $ dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0} )",
            rest),
        {{"$", type + "[32,64]"}, {"#", type}});
    std::vector<int64_t> counts;
    for (const auto& call :
         CallsOf<runtime::CublasLtMatmul>(BuildForGpu(text, 5 * kTolerance, ConfigContaining("addend")))) {
      for (const runtime::EpilogueOp& op : call.matmul.epilogue) counts.push_back(op.operand.count);
    }
    return counts;
  };
  using Counts = std::vector<int64_t>;
  CHECK(terms("y = $ add(r, d)") == Counts{32 * 64});
  CHECK(terms("x = $ add(d, bias)  y = $ add(x, r)") == Counts{64, 32 * 64});
  CHECK(terms("x = $ add(d, r)  y = $ add(x, bias)") == Counts{32 * 64, 64});
  CHECK(terms("e = $ dot(a, c), lhs_contracting_dims={1}, rhs_contracting_dims={0}  y = $ add(d, e)") ==
        Counts{32 * 64});
  CHECK(terms("x = $ add(d, bias)  n = $ negate(r)  y = $ add(x, n)").empty() == (type == "bf16"));
}

TEST_CASE("a config names cuBLASLt's algorithm by its rank and its workspace", "[toolkit]") {
  SkipWithoutToolkit();
  const artifact::Artifact artifact = BuildForGpu(
      "a = f32[64,64] parameter(0)  d = f32[64,64] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
      kTolerance, ConfigContaining("heuristic=15,workspace=32MiB"));
  CHECK(std::get<artifact::ExternalCall>(artifact.computations.at(0).steps.at(0)).algorithm_rank == 15);
  CHECK(CallsOf<runtime::CublasLtMatmul>(artifact).at(0).workspace.bytes == 32 << 20);
}

TEST_CASE("only an f8 algorithm lets cuBLASLt have the f8 operands", "[toolkit]") {
  SkipWithoutToolkit();
  const auto call_for = [](const std::string& algorithm) {
    return CallUnder(Cat("a = f8e4m3fn[32,64] parameter(0)  b = f8e5m2[64,48] parameter(1)  d = f32[32,48] "
                         "dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
                         algorithm),
                     "f8");
  };
  const auto [matmul, compute, workspace] = call_for(", algorithm=dot_any_f8_any_f8_f32_fast_accum");
  CHECK(std::pair(matmul.lhs.type, matmul.rhs.type) == std::pair(Type::kF8E4M3FN, Type::kF8E5M2));
  CHECK(std::pair(matmul.lhs.column_stride, matmul.rhs.row_stride) == std::pair<int64_t, int64_t>(1, 1));
  CHECK(compute == runtime::MatmulCompute::kF32FastAccumulation);
  CHECK(call_for(", algorithm=dot_any_f8_any_f8_f32").compute == runtime::MatmulCompute::kF32);
  CHECK(call_for("").matmul.lhs.type == Type::kF32);
}

TEST_CASE("a GPU target needs the toolkit but no GPU, and uses TF32 only at default precision", "[toolkit]") {
  SkipWithoutToolkit();
  const auto compute = [](const options::CompileOptions& options) {
    const artifact::Artifact artifact =
        Must(CompileInProcess(WholeModule(kSmallDot + "y = f32[24,40] sine(d)"), options));
    CHECK(std::get<artifact::GpuKernel>(artifact.kernels.at(0)).cubin.starts_with("\177ELF"));
    return CallsOf<runtime::CublasLtMatmul>(artifact).at(0).compute;
  };
  CHECK(compute({.target = TargetNamed("cuda:sm_90")}) == runtime::MatmulCompute::kTF32);
  CHECK(compute({.target = TargetNamed("cuda:sm_90"), .matmul_precision = options::MatmulPrecision::kHighest}) ==
        runtime::MatmulCompute::kF32);
  CHECK(compute({.target = TargetNamed("cuda:sm_75")}) == runtime::MatmulCompute::kF32);
#if __has_feature(address_sanitizer)
  // nvJitLink 13.0 itself leaks with each kernel for this architecture.
  const __lsan::ScopedDisabler leaks_allowed;
#endif
  CHECK(compute({.target = TargetNamed("cuda:sm_120")}) == runtime::MatmulCompute::kTF32);
}

}  // namespace
}  // namespace hlofarm::backends
