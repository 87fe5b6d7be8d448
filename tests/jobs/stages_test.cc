// Tests what the jobs promise the farm: their keys, their capabilities, and a link without large constants.
#include <catch2/catch.hpp>

#include "autotune/choices.h"
#include "jobs/in_process.h"
#include "tests/support/compiled.h"
#include "tests/support/status.h"

namespace hlofarm::jobs {
namespace {

using Catch::Contains;
using Texts = std::vector<std::string>;

const std::string kLayer = R"(a = f32[200,96] parameter(0)  b = f32[96,160] parameter(1)  bias = f32[160] parameter(2)
    d = f32[200,160] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    biases = f32[200,160] broadcast(bias), dimensions={1}  y = f32[200,160] add(d, biases) )";

BuildInput InputOf(const options::CompileOptions& options) {
  return Must(RunPlan(WholeModule(kLayer), options)).distinct.at(0);
}

std::string LockKeyOf(const options::CompileOptions& options) {
  const backends::CompileUnit unit = OnlyJob(kLayer, options).unit;
  return autotune::ChoiceKey(unit.computation, unit.options);
}

TEST_CASE("the target and each option that matters are part of a computation's keys") {
  const options::Target target = TargetNamed("cpu:x86-64-v3");
  for (const options::CompileOptions& options :
       std::vector<options::CompileOptions>{{.target = TargetNamed("cpu:x86-64-v4")},
                                            {.target = target, .matmul_precision = options::MatmulPrecision::kHighest},
                                            {.target = target, .prefer = "llvm"},
                                            {.target = target, .fusion_roots = 0}}) {
    CHECK(InputOf(options).payload != InputOf({.target = target}).payload);
    CHECK(LockKeyOf(options) != LockKeyOf({.target = target}));
  }
}

TEST_CASE("requests share a computation's job if they differ only in options that cannot change its build") {
  const options::Target cpu = TargetNamed("cpu:x86-64-v3");
  const options::Target gpu = options::Target::Cuda(90, "13.0");
  for (const options::CompileOptions& options : std::vector<options::CompileOptions>{
           {.target = cpu, .prefer = "cublaslt"},
           {.target = cpu, .external_calls = {"unused"}},
           {.target = cpu, .effort = options::Effort::kFull},
           {.target = cpu, .searches = {{"triton", options::SearchLevel::kExhaustive}}},
           {.target = cpu, .has_lock = true, .choices = {{.key = "other"}}},
           {.target = gpu, .fusion_roots = 0},
           {.target = gpu, .searches = {{"triton", options::SearchLevel::kOff}}}}) {
    CHECK(InputOf(options).payload == InputOf({.target = options.target}).payload);
  }
}

TEST_CASE("a job for another compiler is refused") {
  ComputationJob job = OnlyJob(kLayer, {.target = TargetNamed("cpu")});
  job.compiler = "hlofarm 0.0";
  CHECK_THAT(ErrorOf(RunMatch(Encode(job), options::Effort::kFast)), Contains("hlofarm 0.0"));
}

TEST_CASE("only a build with Triton needs a capability of its worker") {
  const options::Target gpu = options::Target::Cuda(90, "13.0");
  CHECK(CapabilityNames() == Texts{"triton"});
  CHECK(InputOf({.target = gpu, .prefer = "triton"}).capabilities == Texts{"triton"});
  CHECK(InputOf({.target = TargetNamed("cpu"), .prefer = "triton"}).capabilities.empty());
  const BuildInput searched = InputOf({.target = gpu, .searches = {{"triton", options::SearchLevel::kOn}}});
  CHECK(searched.capabilities.empty());
  ComputationJob job = Must(Decode<ComputationJob>(searched.payload));
  job.candidate = {"triton", "any"};
  CHECK(job.ToInput().capabilities == Texts{"triton"});
}

TEST_CASE("a match offers Triton's candidates only if it is searched, and marks their builds", "[toolkit]") {
  SkipWithoutToolkit();
  const auto count_marked = [](options::SearchLevel level) {
    options::CompileOptions options{.target = TargetNamed("cuda:sm_90")};
    options.SetSearch("triton", level);
    const MatchOutput matched = Must(RunMatch(InputOf(options).payload, options::Effort::kFast));
    CHECK(matched.candidates.at(0).payload == InputOf(options).payload);
    int marked = 0;
    for (const BuildInput& input : std::span(matched.candidates).subspan(1)) {
      const bool is_triton = Must(ComputationJob::Read(input.payload)).candidate.value().backend == "triton";
      CHECK(input.capabilities == (is_triton ? Texts{"triton"} : Texts{}));
      marked += is_triton ? 1 : 0;
    }
    return marked;
  };
  CHECK(count_marked(options::SearchLevel::kOff) == 0);
  CHECK(count_marked(options::SearchLevel::kOn) > 0);
  CHECK(count_marked(options::SearchLevel::kExhaustive) > count_marked(options::SearchLevel::kOn));
}

TEST_CASE("only a request that tunes for a GPU has a search level") {
  const options::Target gpu = options::Target::Cuda(90, "13.0");
  const auto resolved = [](options::CompileOptions options, options::SearchLevel level) {
    options.SetSearch("triton", level);
    return ResolveSearchLevels(options).SearchOf("triton");
  };
  using enum options::SearchLevel;
  CHECK(resolved({.target = TargetNamed("cpu"), .effort = options::Effort::kFast}, kOn) == kAuto);
  CHECK(resolved({.target = gpu}, kExhaustive) == kAuto);
  CHECK(resolved({.target = gpu, .effort = options::Effort::kFast}, kOff) == kAuto);
  CHECK(resolved({.target = gpu, .effort = options::Effort::kFast}, kExhaustive) == kExhaustive);
  CHECK(resolved({.target = gpu, .prefer = "triton", .effort = options::Effort::kFast}, kAuto) == kOn);
  const bool has_triton = HostCapabilities() == Texts{"triton"};
  CHECK(resolved({.target = gpu, .effort = options::Effort::kFast}, kAuto) == (has_triton ? kOn : kAuto));
  CHECK(CheckHostCanBuild({.target = gpu, .prefer = "triton"}).ok() == has_triton);
  CHECK(CheckHostCanBuild({.target = gpu}).ok());
  CHECK(CheckHostCanBuild({.target = TargetNamed("cpu"), .prefer = "triton"}).ok());
}

TEST_CASE("a large constant passes through neither the plan nor the link, and the spliced artifact has it") {
  constexpr int kElements = 20'000;
  std::string numbers = "0";
  for (int i = 1; i < kElements; ++i) Append(numbers, ",", i);
  const std::string shape = Cat("f32[", kElements, "]");
  const std::string text =
      Cat("x = ", shape, " parameter(0)  c = ", shape, " constant({", numbers, "})  y = ", shape, " add(x, c)");
  const PlanOutput plan = Must(RunPlan(WholeModule(text), {.target = TestTarget()}));
  REQUIRE(plan.constants.size() == 1);
  MemoryKernelCache cache;
  const BuildOutput built = Must(RunBuild(plan.distinct.at(0).payload, cache));
  const LinkOutput linked = Must(RunLink(plan.plan, {built.built}));
  CHECK(plan.plan.size() + linked.skeleton.size() < plan.constants[0].size());
  CHECK(linked.constant_offsets.size() == 1);
  CHECK(bool{CompileAndCheck(text).constants == plan.constants});

  const Texts steps = StepNames();
  for (const auto& [job, timings] :
       {std::pair("plan/", plan.timings), std::pair("build/", built.timings), std::pair("link/", linked.timings)}) {
    for (const Timing& timing : timings) CHECK(std::ranges::count(steps, job + timing.name) == 1);
  }
}

TEST_CASE("a replay measures the named candidate, and lists the configs when it has no such one") {
  const std::string text = WholeModule("x = f32[64] parameter(0)  y = f32[64] tanh(x)");
  const options::CompileOptions options{.target = TestTarget()};
  const options::Choice any = Must(Replay(text, options, "llvm", ""));
  const options::Choice named = Must(Replay(text, options, "llvm", any.winner.config));
  CHECK(named.winner.nanoseconds > 0);
  CHECK(named.others.empty());
  CHECK_THAT(ErrorOf(Replay(text, options, "llvm", "abacus")), Contains("no config 'abacus'") && Contains("lanes="));
  CHECK_THAT(ErrorOf(Replay(text, options, "cudnn", "")), Contains("does not take this computation"));
}

}  // namespace
}  // namespace hlofarm::jobs
