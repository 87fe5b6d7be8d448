// A library may run unmeasured only inside the envelope. Once tuned, it runs only the algorithm that was checked.
#include <catch2/catch.hpp>
#include <set>

#include "autotune/candidates.h"
#include "autotune/choices.h"
#include "autotune/tuning_job.h"
#include "base/file.h"
#include "runtime/calls/attributes.h"
#include "runtime/calls/cublaslt/cublaslt_calls.h"
#include "runtime/calls/handler_table.h"
#include "runtime/calls/stale_tuning.h"
#include "tests/support/compiled.h"
#include "tests/support/status.h"

namespace hlofarm::autotune {
namespace {

using Catch::Contains;

std::string Convolution(int64_t window) {
  return Cat("x = f32[2,", 199 + window, ",2] parameter(0)  w = f32[", window,
             ",2,8] parameter(1)  c = f32[2,200,8] convolution(x, w), window={size=", window,
             "}, dim_labels=b0f_0io->b0f");
}

const std::string kWidePadding = R"(dy = bf16[64,18,32] parameter(0)  w = bf16[36,128,32] parameter(1)
    dx = bf16[64,4,128] convolution(dy, w), window={size=36 stride=2 pad=33_33}, dim_labels=b0f_0io->b0f, gradient_of=input)";

std::string ConvolutionLibrary() { return OnGpu() ? "cudnn" : "onednn"; }

TEST_CASE("an unmeasured default leaves a library out beyond the envelope, even a preferred one, and says why") {
  const std::string library = ConvolutionLibrary();
  CHECK(CompileAndCheck(Convolution(9), 1e-4).computations[0].choice.winner.backend == library);
  const artifact::CompiledComputation compiled = CompileAndCheck(Convolution(100), 1e-4, library).computations[0];
  CHECK(compiled.choice.winner.backend == (OnGpu() ? "cublaslt" : "llvm"));
  const auto refusal = std::ranges::find(compiled.refusals, library, &options::Refusal::backend);
  REQUIRE(refusal != compiled.refusals.end());
  CHECK_THAT(refusal->reason, Contains("no sweep has covered a window of 100"));
}

TEST_CASE("beyond the envelope a library is still a candidate in tuning, however small the computation's share") {
  const std::string text = Cat(Convolution(100), R"(  a = f32[2048,2048] parameter(2)
      d = f32[2048,2048] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}  t = (f32[2,200,8], f32[2048,2048]) tuple(c, d))");
  const jobs::PlanOutput plan =
      Must(jobs::RunPlan(WholeModule(text), {.target = TestTarget(), .effort = options::Effort::kFast}));
  REQUIRE(plan.to_tune.size() == 2);
  const TuningJob job = Must(Decode<TuningJob>(
      Must(jobs::RunMatch(plan.distinct[plan.to_tune[1]].payload, options::Effort::kFast)).tuning_job));
  CHECK(job.candidates[0].backend != ConvolutionLibrary());
  CHECK(std::ranges::count(job.candidates, ConvolutionLibrary(), &CandidateName::backend) > 0);
}

TEST_CASE("when every candidate of a library is rejected, generated code is measured, and the user is told") {
  const jobs::ComputationJob job = OnlyJob(Convolution(9), {.target = TestTarget()});
  const auto spoil = [](int, backends::BuiltComputation& built) {
    if (built.compiled.choice.winner.backend == ConvolutionLibrary()) built.compiled.steps.clear();
  };
  const options::Choice choice = Must(TuneInProcess(Encode(job), options::Effort::kFast, spoil)).compiled.choice;
  CHECK(choice.winner.backend != ConvolutionLibrary());
  CHECK(choice.winner.nanoseconds > 0);
  CHECK((choice.winner.backend == "llvm" || std::ranges::count(choice.others, "llvm", &options::Trial::backend) > 0));
  std::vector<std::string> warnings;
  WarnOfRejectedBackends(choice, warnings);
  REQUIRE(warnings.size() == 1);
  CHECK_THAT(warnings[0], Contains("every candidate of " + ConvolutionLibrary()) && Contains("it is wrong"));
}

TEST_CASE("a lock file gives the tuned bytes again, with the algorithms that were checked") {
  const std::string text =
      GENERATE(Convolution(9), std::string(R"(a = f32[256,3000] parameter(0)  b = f32[3000,128] parameter(1)
      d = f32[256,128] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0})"));
  options::CompileOptions options{
      .target = TestTarget(), .matmul_precision = options::MatmulPrecision::kHighest, .effort = options::Effort::kFast};
  artifact::Artifact tuned = Must(CompileInProcess(WholeModule(text), options));
  CheckAgainstInterpreter(text, tuned, SeededArguments(tuned, 1), 1e-4);
  const options::Choice& choice = tuned.computations.at(0).choice;
  CHECK(choice.winner.config.starts_with("algorithm=") == OnGpu());
  for (const options::Trial& trial : choice.others) CHECK(trial.rejection.empty());
  options.effort = options::Effort::kOff;
  options.has_lock = options.locked = true;
  options.choices = {choice};
  CHECK(bool{artifact::WriteArtifact(Must(CompileInProcess(WholeModule(text), options))) ==
             artifact::WriteArtifact(tuned)});
  CHECK_FALSE(runtime::DropStaleTuning(tuned, runtime::GpuHost::For(tuned.computations, tuned.target.sm)));
}

TEST_CASE("a config's name carries the algorithms of its calls") {
  const std::vector<artifact::Algorithm> algorithms{{23, 2, -1}, {0}};
  const std::string name = NameWithAlgorithms("plan=2,workspace=32MiB,graph:add", algorithms);
  CHECK(name == "algorithm=23.2.-1+0,workspace=32MiB,graph:add");
  CHECK(AlgorithmsInName(name) == algorithms);
  for (const char* other : {"plan=2,workspace=32MiB", "algorithm=", "algorithm=1..2", "algorithm=1+x,epilogue"})
    CHECK(AlgorithmsInName(other).empty());
  artifact::CompiledComputation compiled{.steps = {runtime::MakeExternalCall(runtime::CublasLtMatmul{})}};
  CHECK_THAT(std::string(SetAlgorithms(algorithms, compiled).message()), Contains("names 2 algorithms"));
}

artifact::Artifact TunedMatmul(int64_t rows) {
  artifact::ExternalCall call = runtime::MakeExternalCall(runtime::CublasLtMatmul{.matmul = {.m = rows}});
  call.algorithm = {2, 66};
  const artifact::CompiledComputation compiled{
      .steps = {call}, .choice = {.computation = "dot", .winner = {"cublaslt", "", 5}, .library = "cuBLASLt 13.1.0"}};
  return {.target = options::Target::Cuda(80), .computations = {compiled}};
}

runtime::GpuHost HostWith(int sm, const std::string& cublaslt, const std::string& cudnn = "9.99.0") {
  return {sm, {{"cuBLASLt", "cuBLASLt " + cublaslt}, {"cuDNN", "cuDNN " + cudnn}}};
}

artifact::Algorithm& FirstAlgorithm(artifact::CompiledComputation& compiled) {
  return runtime::CallsWithAlgorithms(compiled).at(0)->algorithm;
}

TEST_CASE("a tuned algorithm runs only with the library and the GPU that checked it") {
  const auto algorithm_on = [](const runtime::GpuHost& host, bool warns) {
    artifact::Artifact artifact = TunedMatmul(8);
    CHECK(runtime::DropStaleTuning(artifact, host).has_value() == warns);
    return FirstAlgorithm(artifact.computations[0]);
  };
  CHECK(algorithm_on(HostWith(80, "13.1.0"), false) == artifact::Algorithm{2, 66});
  CHECK(algorithm_on(HostWith(80, "13.1.1"), true).empty());
  CHECK(algorithm_on(HostWith(86, "13.1.0"), true).empty());
}

TEST_CASE("a tuned call outside the envelope has a fallback, which runs where its tuning is stale", "[toolkit]") {
  SkipWithoutToolkit();
  const std::string text =
      GENERATE(Convolution(100), std::string(R"(a = f32[64,32] parameter(0)  w = f32[32,48] parameter(1)
      d = f32[64,48] dot(a, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      z = f32[] constant(0)  zs = f32[64,48] broadcast(z), dimensions={}  y = f32[64,48] maximum(d, zs))"));
  const auto named = [](const std::vector<CandidateName>& names) {
    const auto fused = std::ranges::find_if(names, [](const auto& name) { return name.config.ends_with("epilogue"); });
    const CandidateName& name = names[0].backend == "cudnn" ? names[0] : *fused;
    return CandidateName{name.backend, NameWithAlgorithms(name.config, {{7}})};
  };
  artifact::Artifact artifact =
      Must(CompileInProcess(WholeModule(text), {.target = OnGpu() ? TestTarget() : TargetNamed("cuda:sm_90")}, named));
  const auto is_outside = [](const artifact::ComputationStep& step) {
    return runtime::OutsideEnvelope(step).has_value();
  };
  CHECK(std::ranges::any_of(artifact.computations.at(0).steps, is_outside));
  CHECK_THAT(runtime::DropStaleTuning(artifact, HostWith(90, "13.9.0")).value_or(""), Contains("Untuned code"));
  CHECK(std::ranges::none_of(artifact.computations[0].steps, is_outside));
  if (OnGpu()) CheckAgainstInterpreter(text, artifact, SeededArguments(artifact, 1), 5e-2);
}

TEST_CASE("a released artifact with a call outside the envelope loads, and says that nothing has checked it") {
  artifact::Artifact artifact = TunedMatmul(1 << 30);
  FirstAlgorithm(artifact.computations[0]).clear();
  artifact.computations[0].choice.winner.nanoseconds = GENERATE(0, 5);
  CHECK_THAT(runtime::DropStaleTuning(artifact, HostWith(80, "13.1.0")).value_or(""),
             Contains("nothing has checked dot"));
}

// Returns options whose lock file has one entry, which gives the program's only computation that winner.
options::CompileOptions LockedTo(const std::string& text, const options::Target& target, const options::Trial& winner) {
  const backends::CompileUnit unit = OnlyJob(text, {.target = target}).unit;
  const options::Choice entry{.key = ChoiceKey(unit.computation, unit.options), .winner = winner};
  return {.target = target, .has_lock = true, .locked = true, .choices = {entry}};
}

TEST_CASE("a lock file's untuned entry takes no library outside the envelope, and is named as stale") {
  const backends::CompileUnit unit = OnlyJob(Convolution(100), {.target = TestTarget()}).unit;
  const backends::Config config = QueryBackends(jobs::AllBackends(), unit).accepting[0]->DefaultConfig(unit);
  const options::CompileOptions options = LockedTo(Convolution(100), TestTarget(), {ConvolutionLibrary(), config.name});
  std::vector<std::string> warnings;
  const artifact::Artifact artifact = Must(CompileInProcess(WholeModule(Convolution(100)), options, {}, &warnings));
  CHECK(artifact.computations.at(0).choice.winner.backend == (OnGpu() ? "cublaslt" : "llvm"));
  REQUIRE(warnings.size() == 1);
  CHECK_THAT(warnings[0], Contains("is stale") && Contains("a window of 100"));
}

TEST_CASE("an artifact of format version 3 reads with its algorithms, and runs") {
  artifact::Artifact artifact = Must(artifact::ReadArtifact(Must(ReadFile("tests/fixtures/artifact-3.hfx"))));
  std::set<artifact::Algorithm> algorithms;
  for (artifact::CompiledComputation& compiled : artifact.computations) algorithms.insert(FirstAlgorithm(compiled));
  CHECK(algorithms == std::set<artifact::Algorithm>{{2, 66, 7, 1, 0, 0, 0, 35, 0, 4}, {45, 2, 5, 5, 3, 14, 6}});
  CHECK_FALSE(runtime::DropStaleTuning(artifact, HostWith(90, "13.1.0", "9.14.0")));
  if (TestTarget().sm == 90)
    CheckAgainstInterpreter(Must(ReadFile("tests/fixtures/artifact-3.hlo")), artifact, SeededArguments(artifact, 1),
                            1e-2);
}

TEST_CASE(
    "a released lock file with ranks still decides, unless it holds a call that cuDNN gets wrong, and tuning replaces "
    "them",
    "[toolkit]") {
  SkipWithoutToolkit();
  const auto plan = [](const std::string& text, options::Effort effort) {
    options::CompileOptions options =
        LockedTo(text, TargetNamed("cuda:sm_90"), {"cudnn", "plan=1,workspace=32MiB", 5000});
    options.effort = effort;
    options.locked = effort == options::Effort::kOff;
    return jobs::RunPlan(WholeModule(text), options);
  };
  CHECK(Must(jobs::ComputationJob::Read(Must(plan(Convolution(9), options::Effort::kOff)).distinct.at(0).payload))
            .candidate->config == "plan=1,workspace=32MiB");
  CHECK(Must(plan(Convolution(9), options::Effort::kFast)).to_tune.size() == 1);
  CHECK_THAT(ErrorOf(plan(kWidePadding, options::Effort::kOff)),
             Contains("wrong results") && Contains("a window of 1x36"));
}

TEST_CASE("gradients with wide windows and a stride are right") {
  const std::string text = GENERATE(Must(ReadFile("tests/fixtures/wrong-cudnn-call-2.hlo")), kWidePadding);
  const options::Effort effort = GENERATE(options::Effort::kOff, options::Effort::kFast);
  const artifact::Artifact artifact =
      Must(CompileInProcess(WholeModule(text), {.target = TestTarget(), .effort = effort}));
  CheckAgainstInterpreter(text, artifact, SeededArguments(artifact, 1), 0.1);
}

}  // namespace
}  // namespace hlofarm::autotune
