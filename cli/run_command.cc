#include "base/stopwatch.h"
#include "cli/commands.h"
#include "cli/flags/file_flags.h"
#include "reports/json.h"
#include "reports/results/results.h"

namespace hlofarm::cli {
namespace {

struct RunFlags {
  std::string artifact;
  std::string inputs;
  std::string outputs;
  int repeat = 0;  // It stays zero if the flag is not given.
  bool json = false;
  bool profile = false;
};

// Runs once as a warm-up and then `repeat` times. It adds the times of those to `seconds`, and returns the results.
absl::StatusOr<std::vector<Tensor>> TimeRuns(runtime::Executable& executable, std::vector<Tensor> arguments, int repeat,
                                             std::vector<double>& seconds) {
  HF_ASSIGN_OR_RETURN(const auto call, runtime::ResidentCall::Create(executable));
  for (int run = 0; run <= repeat; ++run) {
    if (run == 0 || executable.artifact().Donates()) HF_RETURN_IF_ERROR(call->SetArguments(arguments));
    const Stopwatch stopwatch;
    HF_RETURN_IF_ERROR(call->Run());
    if (run > 0) seconds.push_back(stopwatch.Seconds());
  }
  arguments.clear();  // This makes room for the results.
  return call->Results();
}

ExitStatus Run(const RunFlags& flags) {
  HF_ASSIGN_OR_FAIL(auto described, flags.artifact, LoadDescribedArtifact(flags.artifact));
  HF_ASSIGN_OR_FAIL(auto executable, flags.artifact, LoadExecutable(flags.artifact, std::move(described.artifact)));
  HF_ASSIGN_OR_FAIL(auto arguments, flags.inputs, LoadInputs(flags.inputs, executable->artifact().parameters));
  const std::vector<Tensor> profile_arguments = flags.profile ? arguments : std::vector<Tensor>();

  std::vector<double> seconds;
  HF_ASSIGN_OR_FAIL(const auto results, flags.artifact,
                    TimeRuns(*executable, std::move(arguments), std::max(flags.repeat, flags.json ? 1 : 0), seconds));
  HF_FAIL_IF_ERROR(flags.outputs, SaveOutputs(flags.outputs, results));
  if (flags.outputs.empty() && !flags.json) reports::PrintOutput(reports::ResultsText(results));

  std::optional<reports::Profile> profile;
  if (flags.profile) {
    HF_ASSIGN_OR_FAIL(auto measured, flags.artifact,
                      reports::MeasureProfile(*executable, profile_arguments,
                                              flags.repeat > 0 ? flags.repeat : reports::kDefaultProfileRuns));
    described.artifact = executable->artifact();
    executable.reset();
    reports::AddRoofline(described, profile.emplace(std::move(measured)));
  }
  return Succeed(flags.json ? reports::RunJson(seconds, described, profile)
                            : reports::RunText(seconds, described, profile));
}

}  // namespace

Command RunCommand() {
  const auto flags = std::make_shared<RunFlags>();
  return MakeCommand("run", "Runs an artifact on this host.", flags, Run,
                     {ArtifactArgument(flags->artifact),
                      InputsFlag(flags->inputs),
                      OutputsFlag(flags->outputs),
                      {"--repeat", &flags->repeat, "Time this many runs, after one as a warm-up", "N"},
                      {"--json", &flags->json, "Print the times as JSON"},
                      {"--profile", &flags->profile,
                       "Show the time of each kernel, its source, and how near it comes to the roofline"}});
}

}  // namespace hlofarm::cli
