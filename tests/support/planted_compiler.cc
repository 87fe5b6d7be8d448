// The real compiler, with a fault planted in some candidates of a dot whose result is its fourth buffer.
#include "backends/built_computation.h"
#include "cli/commands.h"
#include "client/real_compiler.h"
#include "runtime/calls/attributes.h"
#include "runtime/calls/onednn/onednn_calls.h"

namespace hlofarm {
namespace {

constexpr int kResult = 3;

absl::StatusOr<BuildOutput> BuildWithFaults(std::string_view payload, KernelCache& cache) {
  HF_ASSIGN_OR_RETURN(BuildOutput output, RunBuild(payload, cache));
  HF_ASSIGN_OR_RETURN(BuiltComputation built, Decode<BuiltComputation>(output.built));
  std::vector<ComputationStep>& steps = built.compiled.steps;
  const std::string& config = built.compiled.choice.winner.config;
  if (config == "sgemm") {
    OneDnnSgemm wrong = AttributesOf<OneDnnSgemm>(steps.at(0)).value();
    wrong.matmul.k /= 2;
    std::get<ExternalCall>(steps[0]).attributes = EncodeRecord(wrong);
  } else if (config == "matmul") {
    const MatmulAttributes matmul = AttributesOf<OneDnnMatmul>(steps.at(0)).value().matmul;
    const Place past_the_end{kResult, matmul.m * matmul.n * ByteWidth(Type::kF32)};
    steps.emplace_back(CopyBytesStep{.from = {0, 40}, .to = past_the_end, .bytes = 1});
  } else if (config.starts_with("post-ops")) {
    AddLaunch(CpuKernel{.image = "\x0f\x0b"}, 0, built);  // This is ud2, which crashes.
  } else if (config.starts_with("operators")) {
    AddLaunch(CpuKernel{.image = "\xeb\xfe"}, 0, built);  // This jumps to itself.
  }
  output.built = Encode(built);
  return output;
}

}  // namespace

const Compiler& ProgramCompiler() {
  static constexpr Compiler kCompiler = [] {
    Compiler compiler = kRealCompiler;
    compiler.build = BuildWithFaults;
    return compiler;
  }();
  return kCompiler;
}

}  // namespace hlofarm
