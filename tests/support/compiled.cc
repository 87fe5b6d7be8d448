#include "tests/support/compiled.h"

#include <cstdlib>
#include <random>

#include "absl/strings/str_join.h"
#include "backends/cuda_toolkit.h"
#include "compiler/interpreter/interpreter.h"
#include "tests/support/programs.h"
#include "tests/support/skip.h"

namespace hlofarm {
namespace {

std::string Outline(const Artifact& artifact, const std::vector<Step>& steps) {
  std::vector<std::string> words;
  for (const Step& step : steps) {
    std::string& word = words.emplace_back();
    if (const auto* call = std::get_if<CallStep>(&step.action)) {
      for (const RoutineStep& part : artifact.routines[call->routine].steps) word += "KMVcESG"[part.index()];
    } else if (const auto* loop = std::get_if<LoopStep>(&step.action)) {
      word = Cat(loop->trips ? Cat(*loop->trips) : "", "(", Outline(artifact, loop->body), ")");
    } else if (const auto* branch = std::get_if<BranchStep>(&step.action)) {
      for (const std::vector<Step>& taken : branch->branches) Append(word, "[", Outline(artifact, taken), "]");
    } else {
      word = "c";
    }
  }
  return absl::StrJoin(words, " ");
}

}  // namespace

std::string WholeModule(std::string_view text) {
  if (text.starts_with("HloModule")) return std::string(text);
  return Cat(R"(HloModule test
      sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
      largest { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] maximum(a, b) }
      )",
             AsModule(text));
}

std::string TestTarget() {
  const char* chosen = std::getenv("HLOFARM_TEST_TARGET");
  std::string target = chosen ? chosen : "cpu";
  if (target == "cuda") SkipUnlessOk(ResolveTarget(target).status());
  return target;
}

void SkipWithoutToolkit() { SkipUnlessOk(CudaToolkitVersion().status()); }

void SkipWithoutGpu() {
  if (!OnGpu()) Skip("this test needs HLOFARM_TEST_TARGET=cuda");
}

Artifact Compile(std::string_view text, const std::string& prefer) {
  return Must(CompileInProcess(WholeModule(text),
                               {.target = TestTarget(), .highest_matmul_precision = true, .prefer = prefer}));
}

std::vector<Tensor> SeededArguments(const Artifact& artifact, uint32_t seed) {
  std::mt19937 random(seed);
  std::vector<Tensor> arguments;
  for (const Shape& shape : artifact.parameters) {
    Tensor& argument = arguments.emplace_back(shape);
    for (int64_t index = 0; index < shape.Count(); ++index) {
      const double unit = static_cast<double>(random()) / std::mt19937::max();
      argument.SetDouble(index, IsFloat(shape.type)         ? 2 * unit - 1
                                : shape.type == Type::kPred ? std::round(unit)
                                                            : std::floor(8 * unit));
    }
  }
  return arguments;
}

void CheckAgainstInterpreter(std::string_view text, const Artifact& artifact, const std::vector<Tensor>& arguments,
                             double tolerance) {
  const std::vector<Tensor> expected = Must(Evaluate(Parse(WholeModule(text)), arguments));
  const std::vector<Tensor> actual = Must(RunArtifact(artifact, arguments));
  for (size_t slot = 0; slot < expected.size(); ++slot) {
    for (int64_t index = 0; index < expected[slot].shape().Count(); ++index) {
      const double want = expected[slot].GetDouble(index);
      const double got = actual[slot].GetDouble(index);
      if (got == want || (std::isnan(got) && std::isnan(want)) ||
          std::abs(got - want) / (1 + std::abs(want)) <= tolerance)
        continue;
      FAIL("element " << index << " of result " << slot << " is " << got << ", not " << want);
    }
  }
}

Artifact CompileAndCheck(std::string_view text, double tolerance, const std::string& prefer) {
  Artifact artifact = Compile(text, prefer);
  CheckAgainstInterpreter(text, artifact, SeededArguments(artifact, std::size(text)), tolerance);
  return artifact;
}

Picker ConfigStartingWith(const std::string& start) {
  return [start](const std::vector<RegionJob::Pin>& pins) {
    const auto found =
        std::ranges::find_if(pins, [&](const RegionJob::Pin& pin) { return pin.config.starts_with(start); });
    return found == pins.end() ? pins[0] : *found;
  };
}

RegionJob OnlyJob(std::string_view text, CompileOptions options) {
  options.target = Must(ResolveTarget(options.target));
  const PlanOutput plan = Must(RunPlan(WholeModule(text), options));
  REQUIRE(plan.distinct.size() == 1);
  return Must(RegionJob::Read(plan.distinct[0].payload));
}

Tensor RunOne(const Artifact& artifact, const Tensor& argument) {
  return Must(RunArtifact(artifact, std::span(&argument, 1))).at(0);
}

std::string Outline(const Artifact& artifact) { return Outline(artifact, artifact.steps); }

}  // namespace hlofarm
