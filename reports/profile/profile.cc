#include "reports/profile/profile.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_format.h"
#include "base/stopwatch.h"
#include "reports/format/text.h"
#include "reports/inspect/summary.h"
#include "runtime/calls/handler_table.h"
#include "runtime/executor/host_call.h"

namespace hlofarm::reports {
namespace {

std::string StepName(const artifact::ComputationStep& step) {
  if (const auto* launch = std::get_if<artifact::LaunchStep>(&step)) return Cat("kernel ", launch->kernel);
  if (const auto* repeat = std::get_if<artifact::RepeatStep>(&step))
    return Cat("repeat the next ", CountText(repeat->length, "step"), " ", CountText(repeat->trips, "time"));
  const auto* call = std::get_if<artifact::ExternalCall>(&step);
  return call == nullptr ? "copy" : runtime::InspectCall(*call).value_or(runtime::CallInfo{.name = call->handler}).name;
}

double MedianOver(const std::vector<runtime::StepTimes>& samples,
                  const std::function<double(const runtime::StepTimes&)>& read) {
  std::vector<double> values;
  for (const runtime::StepTimes& sample : samples) values.push_back(read(sample));
  return MedianOf(std::move(values));
}

// Computations with a smaller share of the time are summed up in one row.
constexpr double kMinShareShown = 0.002;

std::string Percent(double part, double whole) { return absl::StrFormat("%.1f%%", whole > 0 ? 100 * part / whole : 0); }

std::string RooflineText(const Profile& profile) {
  if (!profile.peaks.ok()) return Cat("no roofline: ", profile.peaks.status().message(), "\n");
  double peak = 0;
  for (const auto& [arithmetic, rate] : profile.peaks->multiply_adds) peak = std::max(peak, rate);
  return absl::StrFormat("at the roofline it would take %s, %s of that; this host reaches %.0f GFLOP/s and %s/s\n",
                         TimeText(profile.BoundSeconds()), Percent(profile.BoundSeconds(), profile.whole_seconds),
                         2 * peak / 1e9, SizeText(profile.peaks->bytes));
}

std::string ProfileText(const artifact::DescribedArtifact& described, const Profile& profile) {
  const std::vector<Callers> callers = CallersOf(described);
  std::vector<size_t> order(callers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](size_t i) { return profile.computations[i].seconds; });

  const double total = profile.StepSeconds();
  Rows rows = {{"NUMBER", "TIME", "SHARE", "RUNS", "OF ROOFLINE", "BACK END", "SOURCE", "COMPUTATION"}};
  const auto add_part = [&](double seconds, const std::string& name) {
    rows.push_back({"", TimeText(seconds), Percent(seconds, total), "", "", "", "", name});
  };
  size_t others = 0;
  double other_seconds = 0;
  for (const size_t i : order) {
    const Profile::Computation& spent = profile.computations[i];
    if (spent.seconds < kMinShareShown * total) {
      ++others;
      other_seconds += spent.seconds;
      continue;
    }
    const options::Choice& choice = described.artifact.computations[i].choice;
    const std::optional<RooflineBound>& bound = spent.bound;
    const std::string roofline =
        bound ? Cat(Percent(bound->seconds, spent.seconds), bound->is_memory ? " memory" : " compute") : "";
    rows.push_back({Cat(i + 1), TimeText(spent.seconds), Percent(spent.seconds, total), Cat(spent.runs), roofline,
                    choice.winner.backend, callers[i].locations.empty() ? "" : callers[i].locations[0],
                    choice.computation});
    if (spent.kernels.size() == 1) continue;
    for (const Profile::Kernel& kernel : spent.kernels) add_part(kernel.seconds, Cat("  ", kernel.name));
  }
  if (others > 0) add_part(other_seconds, Cat(others, " smaller; --json has them all"));
  if (profile.copy_seconds > 0) add_part(profile.copy_seconds, "copies between computations");
  return Cat(Table(rows), "a run takes ", TimeText(profile.whole_seconds), ", and ", TimeText(total),
             " when each step is timed\n", RooflineText(profile));
}

}  // namespace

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
    Profile::Computation& computation = profile.computations.emplace_back(samples.back().computations[i].runs);
    for (size_t step = 0; step < artifact.computations[i].steps.size(); ++step) {
      const double seconds =
          MedianOver(samples, [&](const auto& times) { return times.computations[i].seconds[step]; });
      computation.kernels.push_back({StepName(artifact.computations[i].steps[step]), seconds});
      computation.seconds += seconds;
    }
  }
  return profile;
}

std::string RunText(const std::vector<double>& seconds, const artifact::DescribedArtifact& described,
                    const std::optional<Profile>& profile) {
  std::string text;
  if (!seconds.empty()) {
    text = absl::StrFormat("median %.3f ms of %s (%.3f to %.3f ms)\n", MedianOf(seconds) * 1e3,
                           CountText(std::ssize(seconds), "timed run"), std::ranges::min(seconds) * 1e3,
                           std::ranges::max(seconds) * 1e3);
  }
  return profile ? text + ProfileText(described, *profile) : text;
}

}  // namespace hlofarm::reports
