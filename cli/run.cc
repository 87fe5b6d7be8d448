#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "base/stopwatch.h"
#include "cli/execution_commands.h"
#include "cli/program_files.h"
#include "cli/tensor_files.h"
#include "reports/json.h"
#include "runtime/executor/executable.h"

namespace hlofarm {
namespace {

struct RunOptions {
  std::string artifact;
  std::string inputs;
  std::string outputs;
  int repeat = 0;  // Zero where the flag is not given.
  bool json = false;
  bool profile = false;
};

// Runs once as a warm-up, then `repeat` times, and returns the seconds of those in rising order.
absl::StatusOr<std::vector<double>> TimeRuns(Executable& executable, std::span<const Tensor> arguments, bool donates,
                                             int repeat) {
  std::vector<double> seconds;
  for (int run = 0; run <= repeat; ++run) {
    if (run == 0 || donates) HF_RETURN_IF_ERROR(executable.SetArguments(arguments));
    const Stopwatch stopwatch;
    HF_RETURN_IF_ERROR(executable.Run());
    if (run > 0) seconds.push_back(stopwatch.Seconds());
  }
  std::ranges::sort(seconds);
  return seconds;
}

void PrintTimes(const std::vector<double>& sorted, bool json, const std::string& further_fields) {
  const size_t count = sorted.size();
  const double median = (sorted[(count - 1) / 2] + sorted[count / 2]) / 2;
  if (json) {
    absl::PrintF("{\"median_seconds\":%.9g,\"min_seconds\":%.9g,\"max_seconds\":%.9g,\"repeat\":%d%s}\n", median,
                 sorted.front(), sorted.back(), count, further_fields);
  } else {
    absl::PrintF("median %.3f ms of %d timed run%s (%.3f to %.3f ms)\n", median * 1e3, count, count == 1 ? "" : "s",
                 sorted.front() * 1e3, sorted.back() * 1e3);
  }
}

absl::StatusOr<std::string> ProfileOf(const DescribedArtifact& described, std::span<const Tensor> arguments,
                                      const RunOptions& options) {
  HF_ASSIGN_OR_RETURN(Profile profile, MeasureProfile(described.artifact, arguments,
                                                      options.repeat > 0 ? options.repeat : kDefaultProfileRuns));
  AddRoofline(described, profile);
  if (!options.json) return ProfileText(described, profile);
  return Cat(",\"profile\":", absl::StripTrailingAsciiWhitespace(ProfileJson(described, profile)));
}

ExitStatus Run(const RunOptions& options) {
  auto described = LoadDescribedArtifact(options.artifact);
  if (!described.ok()) return Fail(options.artifact, described.status());
  Artifact& artifact = described->artifact;
  const std::vector<Shape> parameters = artifact.parameters;
  const bool donates = artifact.Donates();
  if (const absl::Status fits = AdaptToHost(options.artifact, artifact); !fits.ok())
    return Fail(options.artifact, fits);
  auto executable = Executable::Load(options.profile ? Artifact(artifact) : std::move(artifact));
  if (!executable.ok()) return Fail(options.artifact, executable.status());
  auto arguments = LoadInputs(options.inputs, parameters);
  if (!arguments.ok()) return Fail(options.inputs, arguments.status());

  const auto seconds = TimeRuns(**executable, *arguments, donates, std::max(options.repeat, options.json ? 1 : 0));
  if (!seconds.ok()) return Fail(options.artifact, seconds.status());
  if (!options.profile) arguments->clear();
  const auto results = (*executable)->Results();
  if (!results.ok()) return Fail(options.artifact, results.status());
  if (const absl::Status saved = SaveOutputs(options.outputs, *results); !saved.ok())
    return Fail(options.outputs, saved);
  if (options.outputs.empty() && !options.json) PrintResults(*results);

  executable->reset();
  const absl::StatusOr<std::string> profile = options.profile ? ProfileOf(*described, *arguments, options) : "";
  if (!profile.ok()) return Fail(options.artifact, profile.status());
  if (!seconds->empty()) PrintTimes(*seconds, options.json, *profile);
  if (!options.json) Print(*profile);
  return ExitStatus::kDone;
}

}  // namespace

Command RunCommand() {
  auto options = std::make_shared<RunOptions>();
  return {.name = "run",
          .help = "Runs an artifact on this host.",
          .flags = {{.names = "ARTIFACT", .value = &options->artifact, .help = "A .hfx file", .required = true},
                    InputsFlag(&options->inputs),
                    OutputsFlag(&options->outputs),
                    {"--repeat", &options->repeat, "Time this many runs, after one as a warm-up", "N"},
                    {"--json", &options->json, "Print the times as JSON"},
                    {"--profile", &options->profile,
                     "Show the time of each kernel, its source, and how near it comes to the roofline"}},
          .run = [options] { return Run(*options); }};
}

}  // namespace hlofarm
