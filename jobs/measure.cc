// The jobs that tune a computation: match, which needs no device, then measure, and their replay in one process.
#include <algorithm>

#include "absl/strings/str_join.h"
#include "autotune/choices.h"
#include "autotune/tuning_job.h"
#include "compiler/import/reader.h"
#include "jobs/backend_list.h"
#include "jobs/computation_job.h"
#include "jobs/in_process.h"

namespace hlofarm::jobs {
namespace {

using autotune::CandidateName;
using autotune::Measurement;

// If every candidate is rejected, this builds and measures the job's fallbacks. The choice keeps the rejections.
absl::StatusOr<Measurement> MeasureWithFallbacks(const autotune::TuningJob& job,
                                                 std::vector<autotune::BuildOutcome> builds,
                                                 autotune::Supervisor& supervisor) {
  HF_ASSIGN_OR_RETURN(Measurement measurement, autotune::MeasureCandidates(job, std::move(builds), supervisor));
  if (!measurement.winner) {
    std::string reasons;
    for (const options::Trial& trial : measurement.others)
      Append(reasons, "; ", trial.backend, " ", trial.config, ": ", trial.rejection);
    if (job.fallbacks.empty()) {
      return Internal("every candidate for ", autotune::DescribeComputation(job.unit.computation), " was rejected",
                      reasons);
    }
    autotune::TuningJob fallback_job = job;
    fallback_job.candidates = std::exchange(fallback_job.fallbacks, {});
    absl::StatusOr<Measurement> second = BuildAndMeasure(fallback_job);
    if (!second.ok()) return Internal(second.status().message(), reasons);
    std::ranges::move(measurement.others, std::back_inserter(second->others));
    std::ranges::move(measurement.rejections, std::back_inserter(second->rejections));
    autotune::SortTrials(second->others);
    measurement = *std::move(second);
  }
  measurement.winner->compiled.choice.others = measurement.others;
  return measurement;
}

absl::StatusOr<std::vector<CandidateName>> ChooseCandidates(const backends::CompileUnit& unit,
                                                            const CandidateName& wanted) {
  const autotune::BackendSupport support = autotune::QueryBackends(AllBackends(), unit);
  const auto backend = std::ranges::find(support.accepting, wanted.backend, &backends::Backend::name);
  if (backend == support.accepting.end()) {
    const auto refusal = std::ranges::find(support.refusals, wanted.backend, &options::Refusal::backend);
    return Invalid(wanted.backend, " does not take this computation",
                   refusal == support.refusals.end() ? " on this target" : Cat(": ", refusal->reason));
  }
  if (autotune::FindCandidate(unit, support, wanted)) return std::vector{wanted};
  std::vector<CandidateName> candidates;
  std::vector<std::string> names;
  for (const backends::Config& config : (*backend)->ListConfigs(unit)) {
    candidates.push_back({wanted.backend, config.name});
    names.push_back(config.name);
  }
  if (wanted.config.empty()) return candidates;
  return Invalid(wanted.backend, " has no config '", wanted.config, "' for this computation; it has ",
                 absl::StrJoin(names, "  "));
}

}  // namespace

absl::StatusOr<MatchOutput> RunMatch(std::string_view payload, options::Effort effort) {
  Stopwatch stopwatch;
  HF_ASSIGN_OR_RETURN(ComputationJob job, ComputationJob::Read(payload));
  autotune::TuningJob tuning = autotune::ListCandidates(AllBackends(), job.unit, effort);
  // The default keeps the plan's payload, so an untuned request shares its build.
  MatchOutput output{.candidates = {job.ToInput()}, .timings = {{"list", stopwatch.Lap()}}};
  autotune::AddExpectedResults(tuning);
  output.timings.push_back({"reference", stopwatch.Lap()});
  for (const CandidateName& candidate : std::span(tuning.candidates).subspan(1)) {
    job.candidate = candidate;
    output.candidates.push_back(job.ToInput());
  }
  output.tuning_job = Encode(tuning);
  return output;
}

absl::StatusOr<Measurement> BuildAndMeasure(const autotune::TuningJob& job) {
  MemoryKernelCache cache;
  std::vector<autotune::BuildOutcome> builds;
  for (const CandidateName& candidate : job.candidates) {
    const ComputationJob build{.compiler = std::string(CompilerVersion()), .unit = job.unit, .candidate = candidate};
    if (const absl::StatusOr<BuildOutput> output = RunBuild(Encode(build), cache); output.ok()) {
      HF_ASSIGN_OR_RETURN(builds.emplace_back(), Decode<backends::BuiltComputation>(output->built));
    } else {
      builds.emplace_back(options::Refusal{.kind = options::Refusal::Kind::kRejectedUnbuilt,
                                           .reason = Cat("it does not build: ", output.status().message())});
    }
  }
  NoSupervisor supervisor;
  return MeasureWithFallbacks(job, std::move(builds), supervisor);
}

absl::StatusOr<MeasureOutput> RunMeasure(std::string_view tuning_job, const std::vector<CandidateBuild>& candidates,
                                         autotune::Supervisor& supervisor) {
  HF_ASSIGN_OR_RETURN(const autotune::TuningJob job, Decode<autotune::TuningJob>(tuning_job));
  std::vector<autotune::BuildOutcome> builds;
  for (const CandidateBuild& candidate : candidates) {
    if (candidate.rejection.empty()) {
      HF_ASSIGN_OR_RETURN(builds.emplace_back(), Decode<backends::BuiltComputation>(candidate.built));
    } else {
      builds.emplace_back(options::Refusal{.kind = candidate.cause, .reason = candidate.rejection});
    }
  }
  HF_ASSIGN_OR_RETURN(Measurement measurement, MeasureWithFallbacks(job, std::move(builds), supervisor));
  MeasureOutput output{.built = Encode(*measurement.winner),
                       .measured = measurement.timed,
                       .timings = std::move(measurement.timings),
                       .rejections = std::move(measurement.rejections)};
  if (job.unit.target().is_gpu()) {
    HF_ASSIGN_OR_RETURN(output.platform, DescribeGpuPlatform());
  }
  return output;
}

absl::StatusOr<options::Choice> Replay(std::string_view computation, const options::CompileOptions& options,
                                       std::string_view backend, std::string_view config) {
  HF_ASSIGN_OR_RETURN(compiler::Module module, compiler::ReadModule(computation));
  // Reading the job checks that this host has its toolkit.
  HF_ASSIGN_OR_RETURN(ComputationJob job,
                      ComputationJob::Read(Encode(ComputationJob::For(std::move(module.entry), options))));
  autotune::TuningJob tuning{.unit = std::move(job.unit), .effort = options::Effort::kFull};
  HF_ASSIGN_OR_RETURN(tuning.candidates, ChooseCandidates(tuning.unit, {std::string(backend), std::string(config)}));
  autotune::AddExpectedResults(tuning);
  HF_ASSIGN_OR_RETURN(Measurement measurement, BuildAndMeasure(tuning));
  return std::move(measurement.winner->compiled.choice);
}

}  // namespace hlofarm::jobs
