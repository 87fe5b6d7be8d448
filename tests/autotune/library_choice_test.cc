// When a library may run: unmeasured only inside the envelope, and as tuned only by the name of a checked algorithm.
#include <catch2/catch.hpp>
#include <set>

#include "autotune/algorithm_names.h"
#include "autotune/selection.h"
#include "autotune/tuning_job.h"
#include "base/file.h"
#include "runtime/calls/envelope.h"
#include "runtime/calls/stale_tuning.h"
#include "runtime/executor/executable.h"
#include "tests/support/compiled.h"
#include "tests/support/status.h"

namespace hlofarm {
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
  CHECK(CompileAndCheck(Convolution(9), 1e-4).routines[0].choice.winner.backend == library);
  const Routine routine = CompileAndCheck(Convolution(100), 1e-4, library).routines[0];
  CHECK(routine.choice.winner.backend == (OnGpu() ? "cublaslt" : "llvm"));
  const auto refusal = std::ranges::find(routine.refusals, library, &Refusal::backend);
  REQUIRE(refusal != routine.refusals.end());
  CHECK_THAT(refusal->reason, Contains("no sweep has covered a window of 100"));
}

TEST_CASE("beyond the envelope a library still competes in tuning, however small the computation's share") {
  const std::string text = Cat(Convolution(100), R"(  a = f32[2048,2048] parameter(2)
      d = f32[2048,2048] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}  t = (f32[2,200,8], f32[2048,2048]) tuple(c, d))");
  const PlanOutput plan =
      Must(RunPlan(WholeModule(text), {.target = Must(ResolveTarget(TestTarget())), .tuning = {Effort::kFast}}));
  REQUIRE(plan.to_tune.size() == 2);
  const Contest contest =
      Must(Decode<Contest>(Must(RunMatch(plan.distinct[plan.to_tune[1]].payload, Effort::kFast)).contest));
  CHECK(contest.candidates[0].backend != ConvolutionLibrary());
  CHECK(std::ranges::count(contest.candidates, ConvolutionLibrary(), &CandidateName::backend) > 0);
}

TEST_CASE("when every candidate of a library is rejected, generated code competes, and the user is told") {
  const ComputationJob job = OnlyJob(Convolution(9), {.target = TestTarget()});
  const auto spoil = [](int, BuiltRegion& built) {
    if (built.routine.choice.winner.backend == ConvolutionLibrary()) built.routine.steps.clear();
  };
  const Choice choice =
      Must(Decode<BuiltRegion>(Must(TuneInProcess(Encode(job), Effort::kFast, spoil)))).routine.choice;
  CHECK(choice.winner.backend != ConvolutionLibrary());
  CHECK(choice.winner.nanoseconds > 0);
  CHECK((choice.winner.backend == "llvm" || std::ranges::count(choice.others, "llvm", &Trial::backend) > 0));
  std::vector<std::string> warnings;
  WarnOfRejectedBackends(choice, warnings);
  REQUIRE(warnings.size() == 1);
  CHECK_THAT(warnings[0], Contains("every candidate of " + ConvolutionLibrary()) && Contains("it is wrong"));
}

TEST_CASE("a lock file gives the tuned bytes again, with the algorithms that were checked") {
  const std::string text =
      GENERATE(Convolution(9), std::string(R"(a = f32[256,3000] parameter(0)  b = f32[3000,128] parameter(1)
      d = f32[256,128] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0})"));
  CompileOptions options{.target = TestTarget(), .highest_matmul_precision = true, .tuning = {Effort::kFast}};
  Artifact tuned = Must(CompileInProcess(WholeModule(text), options));
  CheckAgainstInterpreter(text, tuned, SeededArguments(tuned, 1), 1e-4);
  const Choice& choice = tuned.routines.at(0).choice;
  CHECK(choice.winner.config.starts_with("algorithm=") == OnGpu());
  for (const Trial& trial : choice.others) CHECK(trial.rejection.empty());
  options.tuning = {.has_lock = true, .locked = true, .choices = {choice}};
  CHECK(bool{WriteArtifact(Must(CompileInProcess(WholeModule(text), options))) == WriteArtifact(tuned)});
  CHECK_FALSE(Must(DropStaleTuning(tuned)));
}

TEST_CASE("a config's name carries the algorithms of its calls") {
  const std::vector<Algorithm> algorithms{{23, 2, -1}, {0}};
  const std::string name = NameWithAlgorithms("plan=2,workspace=32MiB,graph:add", algorithms);
  CHECK(name == "algorithm=23.2.-1+0,workspace=32MiB,graph:add");
  CHECK(AlgorithmsInName(name) == algorithms);
  for (const char* other : {"plan=2,workspace=32MiB", "algorithm=", "algorithm=1..2", "algorithm=1+x,epilogue"})
    CHECK(AlgorithmsInName(other).empty());
  Routine routine{.steps = {GraphStep{}}};
  CHECK_THAT(std::string(SetAlgorithms(algorithms, routine).message()), Contains("names 2 algorithms"));
}

Artifact TunedMatmul(int64_t rows) {
  const Routine routine{.steps = {MatmulStep{.m = rows, .algorithm = {2, 66}}},
                        .choice = {.computation = "dot", .winner = {"cublaslt", "", 5}, .library = "cuBLASLt 13.1.0"}};
  return {.device = DeviceKind::kCuda, .target = "cuda:sm_80", .routines = {routine}};
}

TEST_CASE("a tuned algorithm runs only with the library and the GPU that checked it") {
  const auto algorithm_on = [](const GpuHost& host, bool warns) {
    Artifact artifact = TunedMatmul(8);
    CHECK(Must(DropStaleTuning(artifact, host)).has_value() == warns);
    return std::get<MatmulStep>(artifact.routines[0].steps[0]).algorithm;
  };
  CHECK(algorithm_on({80, "cuBLASLt 13.1.0", "cuDNN 9.99.0"}, false) == Algorithm{2, 66});
  CHECK(algorithm_on({80, "cuBLASLt 13.1.1"}, true).empty());
  CHECK(algorithm_on({86, "cuBLASLt 13.1.0"}, true).empty());
}

TEST_CASE("a tuned call outside the envelope has a fallback, which runs where its tuning is stale", "[toolkit]") {
  SkipWithoutToolkit();
  const std::string text =
      GENERATE(Convolution(100), std::string(R"(a = f32[64,32] parameter(0)  w = f32[32,48] parameter(1)
      d = f32[64,48] dot(a, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      z = f32[] constant(0)  zs = f32[64,48] broadcast(z), dimensions={}  y = f32[64,48] maximum(d, zs))"));
  const auto named = [](const std::vector<CandidateName>& pins) {
    const auto fused = std::ranges::find_if(pins, [](const auto& pin) { return pin.config.ends_with("epilogue"); });
    const CandidateName& pin = pins[0].backend == "cudnn" ? pins[0] : *fused;
    return CandidateName{pin.backend, NameWithAlgorithms(pin.config, {{7}})};
  };
  Artifact artifact =
      Must(CompileInProcess(WholeModule(text), {.target = OnGpu() ? TestTarget() : "cuda:sm_90"}, named));
  const auto is_outside = [](const ComputationStep& step) { return OutsideEnvelope(step).has_value(); };
  CHECK(std::ranges::any_of(artifact.routines.at(0).steps, is_outside));
  CHECK_THAT(Must(DropStaleTuning(artifact, {90, "cuBLASLt 13.9.0", "cuDNN 9.99.0"})).value_or(""),
             Contains("Untuned code"));
  CHECK(std::ranges::none_of(artifact.routines[0].steps, is_outside));
  if (OnGpu()) CheckAgainstInterpreter(text, artifact, SeededArguments(artifact, 1), 5e-2);
}

TEST_CASE("a released artifact with a call outside the envelope loads, and says that nothing has checked it") {
  Artifact artifact = TunedMatmul(1 << 30);
  std::get<MatmulStep>(artifact.routines[0].steps[0]).algorithm.clear();
  artifact.routines[0].choice.winner.nanoseconds = GENERATE(0, 5);
  CHECK_THAT(Must(DropStaleTuning(artifact, {80, "cuBLASLt 13.1.0"})).value_or(""),
             Contains("nothing has checked dot"));
}

TEST_CASE("a lock file's untuned entry takes no library outside the envelope") {
  CompileOptions options{.target = TestTarget(), .tuning = {.has_lock = true, .locked = true}};
  const ComputationJob job = OnlyJob(Convolution(100), {.target = TestTarget()});
  Choice choice = job.Named();
  choice.winner = {ConvolutionLibrary(), AskBackends(job.subject(), "").takers[0]->DefaultConfig(job.subject()).name};
  options.tuning.choices = {choice};
  const Artifact artifact = Must(CompileInProcess(WholeModule(Convolution(100)), options));
  CHECK(artifact.routines.at(0).choice.winner.backend == (OnGpu() ? "cublaslt" : "llvm"));
}

TEST_CASE("an artifact of format version 3 reads with its algorithms, and runs") {
  Artifact artifact = Must(ReadArtifact(Must(ReadFile("tests/fixtures/artifact-3.hfx"))));
  std::set<Algorithm> algorithms;
  for (Routine& routine : artifact.routines) algorithms.insert(*AlgorithmChoicesOf(routine).at(0).algorithm);
  CHECK(algorithms == std::set<Algorithm>{{2, 66, 7, 1, 0, 0, 0, 35, 0, 4}, {45, 2, 5, 5, 3, 14, 6}});
  CHECK_FALSE(Must(DropStaleTuning(artifact, {90, "cuBLASLt 13.1.0", "cuDNN 9.14.0"})));
  if (OnGpu() && Must(ResolveTarget(TestTarget())).starts_with("cuda:sm_90"))
    CheckAgainstInterpreter(Must(ReadFile("tests/fixtures/artifact-3.hlo")), artifact, SeededArguments(artifact, 1),
                            1e-2);
}

TEST_CASE("a released artifact with the call that cuDNN gets wrong reads, and is refused by name when it is loaded") {
  const Artifact artifact = Must(ReadArtifact(Must(ReadFile("tests/fixtures/wrong-cudnn-call-2.hfx"))));
  CHECK_THAT(ErrorOf(Executable::Load(artifact)),
             Contains("cuDNN computes wrongly") && Contains("compile the model again"));
}

TEST_CASE("a released lock file with ranks still decides, unless it holds that call, and tuning replaces them",
          "[toolkit]") {
  SkipWithoutToolkit();
  const auto plan = [](const std::string& text, Effort effort) {
    CompileOptions options{.target = Must(ResolveTarget("cuda:sm_90")),
                           .tuning = {effort, kRootAnywhere, true, effort == Effort::kOff}};
    Choice choice = OnlyJob(text, {.target = "cuda:sm_90"}).Named();
    choice.winner = {"cudnn", "plan=1,workspace=32MiB", 5000};
    options.tuning.choices = {choice};
    return RunPlan(WholeModule(text), options);
  };
  CHECK(Must(ComputationJob::Read(Must(plan(Convolution(9), Effort::kOff)).distinct.at(0).payload)).pin->config ==
        "plan=1,workspace=32MiB");
  CHECK(Must(plan(Convolution(9), Effort::kFast)).to_tune.size() == 1);
  CHECK_THAT(ErrorOf(plan(kWidePadding, Effort::kOff)), Contains("wrong results") && Contains("a window of 1x36"));
}

TEST_CASE("gradients with wide windows and a stride are right") {
  const std::string text = GENERATE(Must(ReadFile("tests/fixtures/wrong-cudnn-call-2.hlo")), kWidePadding);
  const Effort effort = GENERATE(Effort::kOff, Effort::kFast);
  const Artifact artifact = Must(CompileInProcess(WholeModule(text), {.target = TestTarget(), .tuning = {effort}}));
  CheckAgainstInterpreter(text, artifact, SeededArguments(artifact, 1), 0.1);
}

}  // namespace
}  // namespace hlofarm
