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

char LetterOf(const artifact::ComputationStep& step) {
  if (std::holds_alternative<artifact::RepeatStep>(step)) return 'R';
  const auto* call = std::get_if<artifact::ExternalCall>(&step);
  if (!call) return std::holds_alternative<artifact::LaunchStep>(step) ? 'K' : 'c';
  static constexpr std::pair<std::string_view, char> kLetters[] = {
      {".sgemm", 'M'}, {".matmul", 'M'}, {".convolution", 'V'}, {".map", 'E'}, {".sum", 'S'}, {".graph", 'G'}};
  for (const auto& [suffix, letter] : kLetters) {
    if (call->handler.ends_with(suffix)) return letter;
  }
  return 'X';
}

std::string Outline(const artifact::Artifact& artifact, const std::vector<artifact::Step>& steps) {
  std::vector<std::string> words;
  for (const artifact::Step& step : steps) {
    std::string& word = words.emplace_back();
    if (const auto* call = std::get_if<artifact::CallStep>(&step.action)) {
      for (const artifact::ComputationStep& part : artifact.computations[call->computation].steps)
        word += LetterOf(part);
    } else if (const auto* loop = std::get_if<artifact::LoopStep>(&step.action)) {
      word = Cat(loop->trips ? Cat(*loop->trips) : "", "(", Outline(artifact, loop->body), ")");
    } else if (const auto* branch = std::get_if<artifact::BranchStep>(&step.action)) {
      for (const std::vector<artifact::Step>& taken : branch->branches)
        Append(word, "[", Outline(artifact, taken), "]");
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

options::Target TargetNamed(std::string_view spelling) { return Must(jobs::ResolveTarget(spelling)); }

options::Target TestTarget() {
  const char* chosen = std::getenv("HLOFARM_TEST_TARGET");
  const std::string_view spelling = chosen ? chosen : "cpu";
  if (spelling == "cuda") SkipUnlessOk(jobs::ResolveTarget(spelling).status());
  return TargetNamed(spelling);
}

void SkipWithoutToolkit() { SkipUnlessOk(backends::CudaToolkitVersion().status()); }

void SkipWithoutGpu() {
  if (!OnGpu()) Skip("this test needs HLOFARM_TEST_TARGET=cuda");
}

artifact::Artifact Compile(std::string_view text, const std::string& prefer) {
  return Must(CompileInProcess(
      WholeModule(text),
      {.target = TestTarget(), .matmul_precision = options::MatmulPrecision::kHighest, .prefer = prefer}));
}

std::vector<Tensor> SeededArguments(const artifact::Artifact& artifact, uint32_t seed) {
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

void CheckAgainstInterpreter(std::string_view text, const artifact::Artifact& artifact,
                             const std::vector<Tensor>& arguments, double tolerance) {
  const std::vector<Tensor> expected = Must(compiler::Evaluate(Parse(WholeModule(text)), arguments));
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

artifact::Artifact CompileAndCheck(std::string_view text, double tolerance, const std::string& prefer) {
  artifact::Artifact artifact = Compile(text, prefer);
  CheckAgainstInterpreter(text, artifact, SeededArguments(artifact, std::size(text)), tolerance);
  return artifact;
}

Picker ConfigStartingWith(const std::string& start) {
  return [start](const std::vector<autotune::CandidateName>& names) {
    const auto found = std::ranges::find_if(
        names, [&](const autotune::CandidateName& name) { return name.config.starts_with(start); });
    return found == names.end() ? names[0] : *found;
  };
}

jobs::ComputationJob OnlyJob(std::string_view text, const options::CompileOptions& options) {
  const jobs::PlanOutput plan = Must(jobs::RunPlan(WholeModule(text), options, {.verify_each_pass = true}));
  REQUIRE(plan.distinct.size() == 1);
  return Must(jobs::ComputationJob::Read(plan.distinct[0].payload));
}

Tensor RunOne(const artifact::Artifact& artifact, const Tensor& argument) {
  return Must(RunArtifact(artifact, std::span(&argument, 1))).at(0);
}

std::string Outline(const artifact::Artifact& artifact) { return Outline(artifact, artifact.steps); }

}  // namespace hlofarm
