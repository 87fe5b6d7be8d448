#include "tests/support/compile.h"

#include <random>

#include "artifact/file.h"
#include "backends/built_computation.h"
#include "compiler/ir/printer.h"
#include "jobs/in_process.h"
#include "runtime/executor/host_call.h"
#include "tests/support/large_program.h"

namespace hlofarm {
namespace {

// Returns the payload that builds the picker's candidate.
absl::StatusOr<std::string> WithPickedCandidate(const std::string& payload, const Picker& pick) {
  HF_ASSIGN_OR_RETURN(jobs::ComputationJob job, jobs::ComputationJob::Read(payload));
  if (!pick || backends::IsOpaqueCall(job.unit.computation)) return payload;
  std::vector<autotune::CandidateName> names;
  for (const backends::Backend* backend : autotune::QueryBackends(jobs::AllBackends(), job.unit).accepting) {
    for (const backends::Config& config : backend->ListConfigs(job.unit))
      names.push_back({backend->name(), config.name});
  }
  job.candidate = pick(names);
  return Encode(job);
}

absl::StatusOr<artifact::Artifact> ReadLinked(const jobs::LinkOutput& linked,
                                              const std::vector<std::string>& constants) {
  std::string file;
  HF_RETURN_IF_ERROR(artifact::SpliceConstants(
      linked.constant_offsets, [&](const artifact::ByteSink& write) { return write(linked.skeleton); },
      [&](size_t i, const artifact::ByteSink& write) { return write(constants.at(i)); },
      [&](std::string_view piece) {
        file += piece;
        return absl::OkStatus();
      }));
  return artifact::ReadArtifact(file);
}

bool AllowsTf32(const options::CompileOptions& options) {
  return options.target.is_gpu() && options.matmul_precision != options::MatmulPrecision::kHighest;
}

absl::Status CheckProgram(const compiler::RandomProgram& program, uint64_t seed, const options::CompileOptions& options,
                          bool any_config) {
  std::mt19937_64 random(seed);
  // This draws a back end first, so that one with few configs gets its turn.
  const Picker any = [&](std::vector<autotune::CandidateName> names) {
    // Triton is optional and slow to build, so it is only tested where it is preferred.
    if (options.prefer != "triton") std::erase_if(names, [](const auto& name) { return name.backend == "triton"; });
    const std::string backend = jobs::BackendNames()[random() % jobs::BackendNames().size()];
    if (std::ranges::count(names, backend, &autotune::CandidateName::backend) > 0) {
      std::erase_if(names, [&](const auto& name) { return name.backend != backend; });
    }
    return names[random() % names.size()];
  };
  HF_ASSIGN_OR_RETURN(artifact::Artifact artifact,
                      CompileInProcess(compiler::Print(program.module), options, any_config ? any : Picker()));
  for (const artifact::CompiledComputation& computation : artifact.computations) {
    for (const options::Trial& trial : computation.choice.others) {
      if (trial.rejection.empty()) continue;
      return Internal(computation.choice.computation, ": ", trial.backend, " ", trial.config, ": ", trial.rejection);
    }
  }
  HF_ASSIGN_OR_RETURN(const std::vector<Tensor> results, RunArtifact(std::move(artifact), program.arguments));
  return compiler::CheckResults(program, results);
}

}  // namespace

absl::StatusOr<backends::BuiltComputation> TuneInProcess(std::string_view payload, options::Effort effort,
                                                         const Tamper& tamper) {
  HF_ASSIGN_OR_RETURN(const jobs::MatchOutput matched, jobs::RunMatch(payload, effort));
  jobs::MemoryKernelCache cache;
  std::vector<std::string> built;
  for (const jobs::BuildInput& candidate : matched.candidates) {
    HF_ASSIGN_OR_RETURN(const jobs::BuildOutput output, jobs::RunBuild(candidate.payload, cache));
    HF_ASSIGN_OR_RETURN(backends::BuiltComputation computation, Decode<backends::BuiltComputation>(output.built));
    if (tamper) tamper(static_cast<int>(built.size()), computation);
    built.push_back(Encode(computation));
  }
  std::vector<jobs::CandidateBuild> candidates;
  for (const std::string& bytes : built) candidates.push_back({.built = bytes});
  jobs::NoSupervisor supervisor;
  HF_ASSIGN_OR_RETURN(const jobs::MeasureOutput measured, jobs::RunMeasure(matched.tuning_job, candidates, supervisor));
  return Decode<backends::BuiltComputation>(measured.built);
}

absl::StatusOr<artifact::Artifact> CompileInProcess(std::string_view model, const options::CompileOptions& options,
                                                    const Picker& pick, std::vector<std::string>* warnings) {
  HF_ASSIGN_OR_RETURN(const jobs::PlanOutput plan, jobs::RunPlan(model, options, {.verify_each_pass = true}));
  jobs::MemoryKernelCache cache;
  std::vector<std::string> built(plan.distinct.size());
  for (const uint32_t i : plan.to_tune) {
    HF_ASSIGN_OR_RETURN(const backends::BuiltComputation winner,
                        TuneInProcess(plan.distinct[i].payload, options.effort));
    built[i] = Encode(winner);
  }
  for (size_t i = 0; i < built.size(); ++i) {
    if (!built[i].empty()) continue;
    HF_ASSIGN_OR_RETURN(const std::string payload, WithPickedCandidate(plan.distinct[i].payload, pick));
    HF_ASSIGN_OR_RETURN(jobs::BuildOutput output, jobs::RunBuild(payload, cache));
    built[i] = std::move(output.built);
  }
  HF_ASSIGN_OR_RETURN(const jobs::LinkOutput linked, jobs::RunLink(plan.plan, {built.begin(), built.end()}));
  if (warnings) *warnings = linked.warnings;
  return ReadLinked(linked, plan.constants);
}

absl::StatusOr<std::vector<Tensor>> RunArtifact(artifact::Artifact artifact, std::span<const Tensor> arguments) {
  HF_ASSIGN_OR_RETURN(const std::unique_ptr<runtime::Executable> executable,
                      runtime::Executable::Load(std::move(artifact)));
  return runtime::CallOnHost(*executable, arguments);
}

absl::Status CheckRandomProgram(uint64_t seed, const options::CompileOptions& options, bool any_config) {
  return CheckProgram(compiler::MakeRandomProgram(seed, {.allow_tf32 = AllowsTf32(options)}), seed, options,
                      any_config);
}

absl::Status CheckLargeProgram(uint64_t seed, const options::CompileOptions& options, bool any_config) {
  return CheckProgram(MakeLargeProgram(seed, AllowsTf32(options)), seed, options, any_config);
}

}  // namespace hlofarm
