// Tests cuDNN's attention. It is built wherever the toolkit is, and run if there is a GPU.
#include "tests/support/attention.h"

#include <catch2/catch.hpp>

#include "backends/vendor_backends.h"
#include "runtime/calls/cudnn/attention_call.h"
#include "tests/support/compiled.h"
#include "tests/support/status.h"

namespace hlofarm::backends {
namespace {

using Catch::Contains;
using Layout = AttentionCase::Layout;

AttentionCase InType(Type type, AttentionCase test) {
  test.key_type = test.value_type = type;
  return test;
}

// Returns the last attention op of the case, which is the gradient if it has one. Planning it for a CPU needs no
// toolkit.
CompileUnit UnitOf(const AttentionCase& test) {
  CompileUnit last;
  for (const jobs::BuildInput& input :
       Must(jobs::RunPlan(AttentionText(test), {.target = TargetNamed("cpu")})).distinct) {
    CompileUnit unit = Must(jobs::ComputationJob::Read(input.payload)).unit;
    unit.options.target = options::Target::Cuda(90);
    if (CudnnAttentionBackend().Considers(unit)) last = std::move(unit);
  }
  return last;
}

TEST_CASE("cuDNN runs attention and its gradient where it is preferred", "[gpu]") {
  SkipWithoutGpu();
  const AttentionCase cases[] = {
      InType(Type::kBF16, {.sizes = {2, 4, 2, 128, 128, 64, 64}, .is_causal = true, .layout = Layout::kSliced}),
      InType(Type::kF16, {.sizes = {2, 2, 2, 37, 150, 40, 40}, .layout = Layout::kHeadsFirst}),
      InType(Type::kBF16, {.sizes = {1, 1, 1, 300, 300, 128, 128}, .is_causal = true, .window = 70}),
      InType(Type::kF16, {.sizes = {1, 3, 1, 70, 200, 32, 32}, .is_causal = true, .hidden_score = -INFINITY}),
      InType(Type::kBF16, {.sizes = {3, 4, 2, 1, 500, 128, 128}}),
      InType(Type::kBF16, {.sizes = {1, 2, 2, 128, 128, 192, 128}, .is_causal = true, .adds_mask = true}),
      InType(Type::kBF16, {.sizes = {1, 2, 1, 90, 90, 256, 256}, .is_causal = true}),
      InType(Type::kF16, {.sizes = {1, 1, 1, 140, 2, 8, 24}}),
  };
  for (size_t number = 0; number < std::size(cases); ++number) {
    DYNAMIC_SECTION(number) {
      const AttentionCase& test = cases[number];
      if (test.sizes.features > 128 && TargetNamed("cuda").sm != 90) continue;
      artifact::Artifact artifact =
          Must(CompileInProcess(AttentionText(test), {.target = TargetNamed("cuda"), .prefer = "cudnn"}));
      CHECK(BackendsOfAttention(artifact) == std::vector<std::string>{"cudnn", "cudnn"});
      // The fallback steps would hide a missing library.
      for (artifact::CompiledComputation& computation : artifact.computations) computation.fallback_steps.clear();
      CheckAttention(test, artifact);
    }
  }
}

TEST_CASE("cuDNN's attention has fallback steps for a host that lacks it", "[toolkit]") {
  SkipWithoutToolkit();
  const AttentionCase test = InType(Type::kBF16, {.sizes = {1, 2, 1, 20, 20, 16, 16}, .has_gradient = false});
  const artifact::Artifact artifact =
      Must(CompileInProcess(AttentionText(test), {.target = TargetNamed("cuda:sm_90"), .prefer = "cudnn"}));
  const artifact::CompiledComputation& computation = artifact.computations.at(0);
  CHECK(runtime::AttributesOf<runtime::CudnnAttention>(computation.steps.back()));
  CHECK_FALSE(computation.fallback_steps.empty());
}

TEST_CASE("cuDNN refuses the attention that it would not compute as the op defines it") {
  const auto refusal = [](const std::function<void(AttentionCase&)>& change) {
    AttentionCase test = InType(Type::kBF16, {.sizes = {2, 2, 1, 30, 30, 16, 16}, .is_causal = true});
    change(test);
    return CudnnAttentionBackend().Refuses(UnitOf(test)).value_or(options::Refusal{}).reason;
  };
  CHECK(refusal([](auto& test) { test.window = 5; }).empty());
  CHECK_THAT(refusal([](auto& test) { test.key_type = Type::kF32; }), Contains("no attention in f32"));
  CHECK_THAT(refusal([](auto& test) { test.has_f32_results = true; }), Contains("no result in f32"));
  CHECK_THAT(refusal([](auto& test) { test.sizes.features = 20; }), Contains("a multiple of 8 features"));
  CHECK_THAT(refusal([](auto& test) { test.mask = AttentionCase::Mask::kPadding; }), Contains("hide a whole row"));
  CHECK_THAT(refusal([](auto& test) { test.bias = {1, 2, 30, 30}; }), Contains("times a positive constant"));
  CHECK_THAT(refusal([](auto& test) { test.has_soft_cap = true; }), Contains("times a positive constant"));
  CHECK_THAT(refusal([](auto& test) { test.has_dropout = true; }), Contains("dropout"));
  CHECK_THAT(refusal([](auto& test) { test.hidden_score = -1e4; }), Contains("have a weight"));
  CHECK_THAT(refusal([](auto& test) { test.sizes.queries = 31; }), Contains("sees no key"));
  CHECK_THAT(refusal([](auto& test) { test = InType(Type::kF16, {.sizes = test.sizes, .window = 5}); }),
             Contains("must be causal"));
}

TEST_CASE("fast tries cuDNN's attention only where it is large and our kernels lack wgmma") {
  const auto is_promising = [](int sm, int64_t length) {
    CompileUnit unit = UnitOf(InType(Type::kBF16, {.sizes = {4, 8, 8, length, length, 64, 64}}));
    unit.options.target = options::Target::Cuda(sm);
    return CudnnAttentionBackend().DefaultConfig(unit).promising;
  };
  CHECK(is_promising(80, 1024));
  CHECK_FALSE(is_promising(80, 100));
  CHECK_FALSE(is_promising(90, 1024));
}

TEST_CASE("cuDNN's attention is no default outside the envelope") {
  const auto excess = [](int64_t length) {
    const CompileUnit unit = UnitOf(InType(Type::kBF16, {.sizes = {1, 1, 1, length, length, 64, 64}}));
    return autotune::CallOutsideEnvelope(unit, {&CudnnAttentionBackend(), CudnnAttentionBackend().DefaultConfig(unit)});
  };
  CHECK_FALSE(excess(1 << 15));
  CHECK(excess(1 << 16) == "a length of 65536");
}

}  // namespace
}  // namespace hlofarm::backends
