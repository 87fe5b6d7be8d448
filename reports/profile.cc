#include "reports/profile.h"

#include <algorithm>

#include "base/stopwatch.h"
#include "runtime/executor/binder.h"

namespace hlofarm {
namespace {

struct KernelNamer {
  std::string operator()(const LaunchStep& step) const { return Cat("kernel ", step.kernel); }
  std::string operator()(const MatmulStep& step) const { return Cat("matmul ", step.m, "x", step.n, "x", step.k); }
  std::string operator()(const ConvolutionStep& /*step*/) const { return "convolution"; }
  std::string operator()(const CopyBytesStep& /*step*/) const { return "copy"; }
  std::string operator()(const MapStep& /*step*/) const { return "element-wise call"; }
  std::string operator()(const SumStep& /*step*/) const { return "sum"; }
  std::string operator()(const GraphStep& /*step*/) const { return "cuDNN graph"; }
};

template <typename Sample, typename Read>
double Median(const std::vector<Sample>& samples, Read read) {
  std::vector<double> values;
  for (const Sample& sample : samples) values.push_back(std::invoke(read, sample));
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

void Clear(StepTimes& times) {
  times.copy_seconds = 0;
  for (StepTimes::OfRoutine& routine : times.routines) {
    routine.runs = 0;
    std::ranges::fill(routine.seconds, 0);
  }
}

Profile::Computation Summarize(const Routine& routine, size_t index, const std::vector<StepTimes>& samples) {
  Profile::Computation computation{.runs = samples.back().routines[index].runs};
  for (size_t step = 0; step < routine.steps.size(); ++step) {
    const double seconds = Median(samples, [&](const StepTimes& times) { return times.routines[index].seconds[step]; });
    computation.kernels.push_back({std::visit(KernelNamer(), routine.steps[step]), seconds});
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
  for (const Computation& computation : computations) seconds += computation.bound.value_or(Bound()).seconds;
  return std::min(seconds, whole_seconds);
}

absl::StatusOr<Profile> MeasureProfile(const Artifact& artifact, std::span<const Tensor> arguments, int repeat) {
  HF_ASSIGN_OR_RETURN(const auto engine, MakeEngine(artifact));
  HF_RETURN_IF_ERROR(engine->Enter());
  HF_ASSIGN_OR_RETURN(const Buffers buffers, AllocateBuffers(artifact, *engine));
  StepTimes times;
  HF_ASSIGN_OR_RETURN(const Action whole, BindSteps(artifact, buffers, *engine));
  HF_ASSIGN_OR_RETURN(const Action stepwise, BindStepsTimed(artifact, buffers, *engine, times));

  bool has_arguments = false;
  const auto run = [&](const Action& action) -> absl::StatusOr<double> {
    for (size_t i = 0; i < arguments.size() && !has_arguments; ++i) {
      HF_RETURN_IF_ERROR(engine->Upload(arguments[i].bytes(), buffers.arguments[i]));
    }
    has_arguments = !artifact.Donates();
    const Stopwatch stopwatch;
    HF_RETURN_IF_ERROR(action());
    HF_RETURN_IF_ERROR(engine->Wait());
    return stopwatch.Seconds();
  };
  std::vector<double> wholes;
  std::vector<StepTimes> samples;
  for (int turn = 0; turn <= repeat; ++turn) {
    Clear(times);
    HF_ASSIGN_OR_RETURN(const double seconds, run(whole));
    HF_RETURN_IF_ERROR(run(stepwise).status());
    if (turn == 0) continue;  // A warm-up.
    wholes.push_back(seconds);
    samples.push_back(times);
  }

  Profile profile{Median(wholes, std::identity()), Median(samples, &StepTimes::copy_seconds)};
  for (size_t i = 0; i < artifact.routines.size(); ++i) {
    profile.computations.push_back(Summarize(artifact.routines[i], i, samples));
  }
  return profile;
}

void AddRoofline(const DescribedArtifact& described, Profile& profile) {
  profile.peaks = described.provenance ? MeasurePeaks(described.artifact, *described.provenance)
                                       : Unsupported("the artifact does not record its work; compile the model again");
  if (!profile.peaks.ok()) return;
  for (size_t i = 0; i < profile.computations.size(); ++i) {
    Profile::Computation& computation = profile.computations[i];
    if (computation.runs == 0) continue;
    computation.bound =
        BoundOf(described.provenance->regions[i].work, *profile.peaks, computation.seconds / computation.runs);
    computation.bound->seconds = std::min(computation.bound->seconds * computation.runs, computation.seconds);
  }
}

}  // namespace hlofarm
