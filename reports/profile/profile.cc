#include "reports/profile/profile.h"

#include <algorithm>

#include "base/stopwatch.h"
#include "runtime/calls/handler_table.h"
#include "runtime/executor/host_call.h"

namespace hlofarm::reports {
namespace {

std::string StepName(const artifact::ComputationStep& step) {
  if (const auto* launch = std::get_if<artifact::LaunchStep>(&step)) return Cat("kernel ", launch->kernel);
  const auto* call = std::get_if<artifact::ExternalCall>(&step);
  return call == nullptr ? "copy" : runtime::InspectCall(*call).value_or(runtime::CallInfo{.name = call->handler}).name;
}

double MedianOver(const std::vector<runtime::StepTimes>& samples,
                  const std::function<double(const runtime::StepTimes&)>& read) {
  std::vector<double> values;
  for (const runtime::StepTimes& sample : samples) values.push_back(read(sample));
  return MedianOf(std::move(values));
}

Profile::Computation Summarize(const artifact::CompiledComputation& compiled, size_t index,
                               const std::vector<runtime::StepTimes>& samples) {
  Profile::Computation computation{.runs = samples.back().computations[index].runs};
  for (size_t step = 0; step < compiled.steps.size(); ++step) {
    const double seconds =
        MedianOver(samples, [&](const runtime::StepTimes& run) { return run.computations[index].seconds[step]; });
    computation.kernels.push_back({StepName(compiled.steps[step]), seconds});
    computation.seconds += seconds;
  }
  return computation;
}

}  // namespace

double Profile::StepSeconds() const {
  double seconds = copy_seconds;
  for (const Computation& computation : computations) seconds += computation.seconds;
  return seconds;
}

double Profile::BoundSeconds() const {
  double seconds = 0;
  for (const Computation& computation : computations) seconds += computation.bound.value_or(RooflineBound()).seconds;
  return std::min(seconds, whole_seconds);
}

double MedianOf(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

absl::StatusOr<Profile> MeasureProfile(runtime::Executable& executable, std::span<const Tensor> arguments, int repeat) {
  const artifact::Artifact& artifact = executable.artifact();
  HF_ASSIGN_OR_RETURN(const auto call, runtime::ResidentCall::Create(executable));
  bool has_arguments = false;
  const auto run = [&](runtime::StepTimes* times) -> absl::StatusOr<double> {
    if (!has_arguments) HF_RETURN_IF_ERROR(call->SetArguments(arguments));
    has_arguments = !artifact.Donates();
    const Stopwatch stopwatch;
    HF_RETURN_IF_ERROR(call->Run(times));
    return stopwatch.Seconds();
  };
  std::vector<double> whole_seconds;
  std::vector<runtime::StepTimes> samples;
  for (int turn = 0; turn <= repeat; ++turn) {
    runtime::StepTimes times;
    HF_ASSIGN_OR_RETURN(const double seconds, run(nullptr));
    HF_RETURN_IF_ERROR(run(&times).status());
    if (turn == 0) continue;  // The first turn is a warm-up.
    whole_seconds.push_back(seconds);
    samples.push_back(std::move(times));
  }

  Profile profile{.whole_seconds = MedianOf(whole_seconds),
                  .copy_seconds = MedianOver(samples, &runtime::StepTimes::copy_seconds)};
  for (size_t i = 0; i < artifact.computations.size(); ++i) {
    profile.computations.push_back(Summarize(artifact.computations[i], i, samples));
  }
  return profile;
}

void AddRoofline(const artifact::DescribedArtifact& described, Profile& profile) {
  profile.peaks = described.provenance ? MeasurePeaks(described.artifact, *described.provenance)
                                       : Unsupported("the artifact does not record its work; compile the model again");
  if (!profile.peaks.ok()) return;
  for (size_t i = 0; i < profile.computations.size(); ++i) {
    Profile::Computation& computation = profile.computations[i];
    if (computation.runs == 0) continue;
    computation.bound =
        BoundOf(described.provenance->computations[i].work, *profile.peaks, computation.seconds / computation.runs);
    computation.bound->seconds = std::min(computation.bound->seconds * computation.runs, computation.seconds);
  }
}

}  // namespace hlofarm::reports
