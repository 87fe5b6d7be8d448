// Tests kernels from the real Triton. On a GPU, all are compiled and compared with the interpreter. Without one, a
// sample is only compiled.
#include "backends/triton/kernels.h"

#include <atomic>
#include <catch2/catch.hpp>
#include <csignal>
#include <map>
#include <set>
#include <thread>

#include "absl/strings/str_replace.h"
#include "backends/triton/compiler_process.h"
#include "backends/triton/support.h"
#include "base/host.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/ir/printer.h"
#include "tests/backends/triton/op_cases.h"
#include "tests/support/compiled.h"
#include "tests/support/random_program.h"
#include "tests/support/skip.h"
#include "tests/support/status.h"

namespace hlofarm::backends::triton {
namespace {

constexpr size_t kCasesInKernel = 24;
constexpr size_t kSampleStride = 7;

// Ends the program with the status that means "skipped" if the toolkit or Triton is missing.
options::Target GpuTarget() {
  SkipWithoutToolkit();
  SkipUnlessOk(FindTriton().status());
  return OnGpu() ? TestTarget() : TargetNamed("cuda:sm_90");
}

template <typename Item>
std::vector<Item> AllOrSample(std::vector<Item> items) {
  size_t index = 0;
  if (!OnGpu()) std::erase_if(items, [&](const Item&) { return index++ % kSampleStride != 0; });
  return items;
}

// Catch2 is not thread-safe, so `make` must not assert.
template <typename Make>
auto InParallel(size_t count, const Make& make) {
  std::vector<decltype(make(0))> made(count);
  std::atomic<size_t> next = 0;
  std::vector<std::thread> threads;
  while (threads.size() < std::min<size_t>(count, UsableCpus())) {
    threads.emplace_back([&] {
      for (size_t i = next++; i < count; i = next++) made[i] = make(i);
    });
  }
  for (std::thread& thread : threads) thread.join();
  return made;
}

absl::StatusOr<artifact::GpuKernel> CompileOpCases(const Computation& body, int sm) {
  HF_ASSIGN_OR_RETURN(const TritonSource source, EmitRows(body, {.m = 4, .n = 128}));
  return CompileWithTriton(source, sm);
}

artifact::Artifact ArtifactOf(const Computation& body, const artifact::GpuKernel& kernel,
                              const options::Target& target) {
  artifact::Artifact artifact{.target = target};
  artifact.parameters = body.ShapesOf(body.parameters);
  artifact.results = body.ShapesOf(body.results);
  artifact.donors.assign(body.results.size(), -1);
  artifact.kernels = {kernel};
  artifact::CallStep call;
  for (const auto& [space, shapes] :
       {std::pair(artifact::Space::kArgument, artifact.parameters), {artifact::Space::kResult, artifact.results}}) {
    for (int i = 0; i < std::ssize(shapes); ++i) call.buffers.push_back({space, i, 0, shapes[i].Bytes()});
  }
  artifact::LaunchStep launch;
  for (int i = 0; i < std::ssize(call.buffers); ++i) launch.arguments.push_back({i, 0});
  launch.arguments.resize(launch.arguments.size() + kHiddenTritonArguments);
  call.buffers.emplace_back();
  artifact.computations = {{.steps = {launch}}};
  artifact.steps = {{call}};
  return artifact;
}

// The first two arguments hold every pair of some awkward numbers. The third can be summed in any order.
std::vector<Tensor> OpCaseArguments(Type type) {
  const double reals[kCaseRows] = {0,    -0.0, 1,    -1,  0.5, -0.5, 1.5,   2.5, -2.5, 0.03,     3,
                                   -7.3, 9.75, 1e-3, 127, 128, -129, 40000, 3e9, NAN,  INFINITY, -INFINITY};
  const uint64_t top = uint64_t{1} << (BitWidth(type) - 1);
  const uint64_t integers[kCaseRows] = {
      0,  1,  2,  3,   7,   8,       15,      16,    31,    32,      63,
      64, 65, 99, 257, top, top - 1, top + 1, ~0ULL, ~1ULL, ~100ULL, 0x123456789abcdef};
  std::vector<Tensor> arguments;
  for (int operand = 0; operand < 3; ++operand) {
    Tensor& argument = arguments.emplace_back(Shape{type, {kCaseRows, kCaseColumns}});
    for (int64_t i = 0; i < kCaseRows * kCaseColumns; ++i) {
      const int64_t pick = operand == 0 ? i / kCaseColumns : operand == 1 ? i % kCaseColumns : i * i % 19;
      if (IsFloat(type)) {
        argument.SetDouble(i, operand < 2 ? reals[pick] : 0.5 + static_cast<double>(pick) / 16);
      } else {
        argument.SetBits(i, type == Type::kPred ? pick % 2 : integers[pick] & (2 * top - 1));
      }
    }
  }
  return arguments;
}

void CheckOpCase(const OpCase& op_case, const Tensor& actual, const Tensor& expected) {
  const Type type = expected.type();
  const bool rounds = compiler::Has(op_case.opcode, compiler::kCostly);
  const double unit = IsFloat(type) && rounds ? std::ldexp(IsNarrowFloat(type) ? 1 : 16, -Info(type).mantissa_bits) : 0;
  for (int64_t i = 0; i < expected.shape().Count(); ++i) {
    if (actual.GetBits(i) == expected.GetBits(i)) continue;
    const double got = actual.GetDouble(i);
    const double want = expected.GetDouble(i);
    const double slack = unit * std::abs(want) + (type == Type::kF16 ? 1e-7 : 1e-37);
    if (IsFloat(type) && ((std::isnan(got) && std::isnan(want)) || (rounds && std::abs(got - want) <= slack))) continue;
    FAIL_CHECK(Name(op_case.opcode) << " " << op_case.variant << " of " << Name(op_case.type) << " to " << Name(type)
                                    << ": element " << i << " is " << got << ", not " << want);
    return;
  }
}

TEST_CASE("every op and type that Triton's tables allow compiles, and matches the interpreter", "[triton]") {
  const options::Target target = GpuTarget();
  std::vector<std::pair<int, std::vector<OpCase>>> packs;
  for (const int sm : std::set{80, 89, 90, 100, target.sm}) {
    for (const OpCase& op_case : AllOpCases()) {
      if (CheckComputation(Pack({&op_case, 1}), sm)) continue;
      const bool joins = !packs.empty() && packs.back().first == sm && packs.back().second.size() < kCasesInKernel &&
                         packs.back().second[0].type == op_case.type;
      (joins ? packs.back() : packs.emplace_back(sm, std::vector<OpCase>{})).second.push_back(op_case);
    }
  }
  packs = AllOrSample(std::move(packs));
  const auto kernels =
      InParallel(packs.size(), [&](size_t i) { return CompileOpCases(Pack(packs[i].second), packs[i].first); });
  for (size_t i = 0; i < packs.size(); ++i) {
    const auto& [sm, op_cases] = packs[i];
    INFO("sm_" << sm << ", " << Name(op_cases[0].type) << ", from " << Name(op_cases[0].opcode) << ": "
               << kernels[i].status());
    CHECK(kernels[i].ok());
    if (!kernels[i].ok() || !OnGpu() || sm != target.sm) continue;
    const Computation body = Pack(op_cases);
    const std::vector<Tensor> arguments = OpCaseArguments(op_cases[0].type);
    const std::vector<Tensor> actual = Must(RunArtifact(ArtifactOf(body, *kernels[i], target), arguments));
    const std::vector<Tensor> expected = Must(compiler::Evaluate(body, arguments));
    for (size_t op_case = 0; op_case < op_cases.size(); ++op_case)
      CheckOpCase(op_cases[op_case], actual[op_case], expected[op_case]);
  }
}

struct Case {
  std::string text;
  std::string config;  // The start of the first computation's config name.
  double tolerance = 1e-4;
  std::function<void(std::vector<Tensor>&)> alter;
};

void CheckCases(const std::vector<Case>& all) {
  const std::vector<Case> cases = AllOrSample(all);
  const options::CompileOptions options{
      .target = GpuTarget(), .matmul_precision = options::MatmulPrecision::kHighest, .prefer = "triton"};
  const auto artifacts =
      InParallel(cases.size(), [&](size_t i) { return CompileInProcess(WholeModule(cases[i].text), options); });
  for (size_t i = 0; i < cases.size(); ++i) {
    INFO(cases[i].text);
    const artifact::Artifact artifact = Must(artifacts[i]);
    for (const artifact::CompiledComputation& computation : artifact.computations)
      CHECK(computation.choice.winner.backend == "triton");
    CHECK_THAT(artifact.computations.at(0).choice.winner.config, Catch::StartsWith(cases[i].config));
    if (!OnGpu()) continue;
    std::vector<Tensor> arguments = SeededArguments(artifact, i);
    if (cases[i].alter) cases[i].alter(arguments);
    CheckAgainstInterpreter(cases[i].text, artifact, arguments, cases[i].tolerance);
  }
}

std::string Dot(const std::string& type, int m, int n, int k, const std::string& more = "") {
  return Cat("a = ", type, "[", m, ",", k, "] parameter(0)  b = ", type, "[", k, ",", n, "] parameter(1)  d = ", type,
             "[", m, ",", n, "] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}", more);
}

TEST_CASE("Triton's dots match the interpreter, with their producers and consumers", "[triton]") {
  std::vector<Case> cases = {
      {R"(x = bf16[3,70,40] parameter(0)  q = s8[3,50,40] parameter(1)  v = bf16[50] parameter(2)
          w = bf16[3,50,40] convert(q)  e = bf16[3,70,40] exponential(x)
          d = bf16[3,70,50] dot(e, w), lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={2}, rhs_contracting_dims={2}
          bias = bf16[3,70,50] broadcast(v), dimensions={2}  s = bf16[3,70,50] add(d, bias)
          y = bf16[50,3,70] transpose(s), dimensions={2,0,1})",
       "tile=", 3e-2},
      {Dot("f32", 65, 33, 100, R"(  c = f32[100,33] parameter(2)
          e = f32[65,33] dot(a, c), lhs_contracting_dims={1}, rhs_contracting_dims={0}
          t = f32[65,33] logistic(e)  y = f32[65,33] multiply(d, t))"),
       "tile="},
      {Dot("f32", 40, 48, 24, R"(  z = f32[] constant(0)  s = f32[40,48] multiply(d, d)
          r = f32[40] reduce(s, z), dimensions={1}, to_apply=sum  n = f32[40] rsqrt(r)
          w = f32[40,48] broadcast(n), dimensions={0}  y = f32[40,48] multiply(d, w))"),
       "tile="},
      {Dot("f32", 1, 1, 7), "tile="},
      {Dot("f32", 200, 1, 130), "tile="},
      {Dot("bf16", 300, 264, 200), "tile=", 2e-2},
      {Dot("f16", 17, 129, 65), "tile=", 3e-3},
      {Dot("f64", 33, 40, 50), "tile=", 1e-13},
  };
  // An infinity must come through the split into parts.
  const auto with_infinity = [](std::vector<Tensor>& arguments) { arguments[0].SetDouble(0, INFINITY); };
  for (const auto& [algorithm, tolerance] : std::map<std::string, double>{{"bf16_bf16_f32", 1e-5},
                                                                          {"bf16_bf16_f32_x3", 3e-4},
                                                                          {"bf16_bf16_f32_x6", 5e-6},
                                                                          {"bf16_bf16_f32_x9", 5e-6},
                                                                          {"tf32_tf32_f32_x3", 1e-5},
                                                                          {"f32_f32_f32", 2e-6}}) {
    cases.push_back({Dot("f32", 32, 32, 32, ", algorithm=dot_" + algorithm), "", tolerance, with_infinity});
  }
  CheckCases(cases);
}

TEST_CASE("Triton's rows match the interpreter", "[triton]") {
  const auto softmax = [](int rows, int length) {
    return absl::StrReplaceAll(R"(x = $X parameter(0)  z = f32[] constant(0)  least = f32[] constant(-inf)
        m = $R reduce(x, least), dimensions={1}, to_apply=largest  ms = $X broadcast(m), dimensions={0}
        s = $X subtract(x, ms)  e = $X exponential(s)  t = $R reduce(e, z), dimensions={1}, to_apply=sum
        ts = $X broadcast(t), dimensions={0}  y = $X divide(e, ts)  ROOT both = ($X, $R) tuple(y, t))",
                               {{"$X", Cat("f32[", rows, ",", length, "]")}, {"$R", Cat("f32[", rows, "]")}});
  };
  CheckCases({{softmax(37, 100), "rows="},
              {softmax(3, 5000), "rows="},
              {"x = f32[3001] parameter(0)  y = f32[3001] tanh(x)", "elements="}});
}

TEST_CASE("random programs that prefer Triton match the interpreter", "[triton]") {
  const options::CompileOptions options{
      .target = GpuTarget(), .matmul_precision = options::MatmulPrecision::kHighest, .prefer = "triton"};
  std::vector<compiler::RandomProgram> programs;
  for (uint64_t seed = 0; seed < (OnGpu() ? 32 : 2); ++seed) programs.push_back(compiler::MakeRandomProgram(seed));
  const auto artifacts = InParallel(
      programs.size(), [&](size_t i) { return CompileInProcess(compiler::Print(programs[i].module), options); });
  int64_t by_triton = 0;
  for (size_t seed = 0; seed < programs.size(); ++seed) {
    CAPTURE(seed);
    const artifact::Artifact artifact = Must(artifacts[seed]);
    for (const artifact::CompiledComputation& computation : artifact.computations)
      by_triton += computation.choice.winner.backend == "triton";
    if (OnGpu()) Must(compiler::CheckResults(programs[seed], Must(RunArtifact(artifact, programs[seed].arguments))));
  }
  CHECK(by_triton >= std::ssize(programs));
}

}  // namespace
}  // namespace hlofarm::backends::triton
