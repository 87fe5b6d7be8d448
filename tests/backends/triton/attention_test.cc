// Tests Triton's attention. On a GPU, all cases are compiled and compared with the interpreter. Without one, the
// smallest is only compiled.
#include "tests/support/attention.h"

#include <catch2/catch.hpp>

#include "autotune/tuning_job.h"
#include "backends/triton/compiler_process.h"
#include "backends/vendor_backends.h"
#include "tests/support/compiled.h"
#include "tests/support/skip.h"
#include "tests/support/status.h"

namespace hlofarm::backends::triton {
namespace {

using Catch::Contains;

constexpr uint64_t kRandomCases = 12;

artifact::Artifact CompileCase(const AttentionCase& test) {
  SkipWithoutToolkit();
  SkipUnlessOk(FindTriton().status());
  const options::Target target = OnGpu() ? TestTarget() : TargetNamed("cuda:sm_90");
  artifact::Artifact artifact = Must(CompileInProcess(AttentionText(test), {.target = target, .prefer = "triton"}));
  CHECK(BackendsOfAttention(artifact) == std::vector<std::string>(test.has_gradient ? 2 : 1, "triton"));
  return artifact;
}

void CheckCases(const std::vector<AttentionCase>& cases) {
  for (size_t number = 0; number < cases.size() && OnGpu(); ++number) {
    DYNAMIC_SECTION(number) { CheckAttention(cases[number], CompileCase(cases[number]), /*may_use_tf32=*/true); }
  }
}

// Planning it for a CPU needs no toolkit.
CompileUnit ForwardUnit(AttentionCase test, int sm = 90) {
  test.has_gradient = false;
  const CompileUnit unit = OnlyJob(AttentionText(test), {.target = TargetNamed("cpu")}).unit;
  return {unit.computation, {.target = options::Target::Cuda(sm)}};
}

TEST_CASE("Triton's attention loads its tiles through tensor maps from sm_90", "[triton]") {
  const AttentionCase test{
      .sizes = {1, 2, 1, 9, 12, 16, 16}, .key_type = Type::kBF16, .value_type = Type::kBF16, .has_gradient = false};
  const artifact::Artifact artifact = CompileCase(test);
  CHECK(std::get<artifact::GpuKernel>(artifact.kernels.at(0)).tensor_maps.size() == (artifact.target.sm >= 90 ? 3 : 0));
  if (OnGpu()) CheckAttention(test, artifact);
}

TEST_CASE("Triton's attention has every feature of the ops", "[triton]") {
  CheckCases(AttentionCases(Type::kBF16, Type::kBF16, 64));
}

TEST_CASE("Triton's attention takes random cases", "[triton]") {
  std::vector<AttentionCase> cases;
  for (uint64_t seed = 0; seed < kRandomCases; ++seed) cases.push_back(RandomAttentionCase(seed, 200));
  CheckCases(cases);
}

TEST_CASE("Triton says which attention it refuses") {
  const auto refusal = [](const CompileUnit& unit) {
    return TritonBackend().Refuses(unit).value_or(options::Refusal{}).reason;
  };
  CHECK(refusal(ForwardUnit({.sizes = {1, 1, 1, 300, 300, 256, 256}})).empty());
  CHECK_THAT(refusal(ForwardUnit({.sizes = {1, 1, 1, 30, 30, 257, 8}})), Contains("over 256 features"));
  CHECK_THAT(refusal(ForwardUnit({.sizes = {1, 1, 1, 300, 300, 8, 8}}, 75)), Contains("compute capability 8.0"));
}

TEST_CASE("Triton's attention is no default, and fast tries it only beside the expansion") {
  CompileUnit unit = ForwardUnit({.sizes = {2, 4, 4, 512, 512, 64, 64}});
  unit.options.SetSearch("triton", options::SearchLevel::kOn);
  const auto tries_triton = [&](autotune::BackendList backends) {
    const autotune::TuningJob job = autotune::ListCandidates(backends, unit, options::Effort::kFast);
    CHECK(job.candidates[0].backend != "triton");
    return std::ranges::count(job.candidates, "triton", &autotune::CandidateName::backend) > 0;
  };
  const autotune::BackendList all = jobs::AllBackends();
  CHECK_FALSE(tries_triton(all));
  CHECK(tries_triton({std::ranges::find(all, "expansion", &Backend::name), all.end()}));
}

}  // namespace
}  // namespace hlofarm::backends::triton
