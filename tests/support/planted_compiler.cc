// The real compiler, with a fault planted in some candidates of a dot whose result is its fourth buffer.
#include "backends/built_computation.h"
#include "cli/commands.h"
#include "client/real_compiler.h"
#include "runtime/calls/attributes.h"
#include "runtime/calls/onednn/onednn_calls.h"

namespace hlofarm::cli {
namespace {

constexpr int kResult = 3;

absl::StatusOr<jobs::BuildOutput> BuildWithFaults(std::string_view payload, backends::KernelCache& cache) {
  HF_ASSIGN_OR_RETURN(jobs::BuildOutput output, jobs::RunBuild(payload, cache));
  HF_ASSIGN_OR_RETURN(backends::BuiltComputation built, Decode<backends::BuiltComputation>(output.built));
  std::vector<artifact::ComputationStep>& steps = built.compiled.steps;
  const std::string& config = built.compiled.choice.winner.config;
  if (config == "sgemm") {
    runtime::OneDnnSgemm wrong = runtime::AttributesOf<runtime::OneDnnSgemm>(steps.at(0)).value();
    wrong.matmul.k /= 2;
    std::get<artifact::ExternalCall>(steps[0]).attributes = artifact::EncodeRecord(wrong);
  } else if (config == "matmul") {
    const runtime::MatmulAttributes matmul = runtime::AttributesOf<runtime::OneDnnMatmul>(steps.at(0)).value().matmul;
    const artifact::Place past_the_end{kResult, matmul.m * matmul.n * ByteWidth(Type::kF32)};
    steps.emplace_back(artifact::CopyBytesStep{.from = {0, 40}, .to = past_the_end, .bytes = 1});
  } else if (config.starts_with("post-ops")) {
    backends::AddLaunch(artifact::CpuKernel{.image = "\x0f\x0b"}, 0, built);  // This is ud2, which crashes.
  } else if (config.starts_with("operators")) {
    backends::AddLaunch(artifact::CpuKernel{.image = "\xeb\xfe"}, 0, built);  // This jumps to itself.
  }
  output.built = Encode(built);
  return output;
}

}  // namespace

const worker::Compiler& ProgramCompiler() {
  static constexpr worker::Compiler kCompiler = [] {
    worker::Compiler compiler = client::kRealCompiler;
    compiler.build = BuildWithFaults;
    return compiler;
  }();
  return kCompiler;
}

}  // namespace hlofarm::cli
