#include "cli/profile_flags.h"

#include "cli/program_files.h"
#include "cli/tensor_files.h"
#include "runtime/device/engine.h"

namespace hlofarm {

void DeclareFlags(ProfileFlags& flags, std::vector<Flag>& list) {
  list.push_back(InputsFlag(&flags.inputs));
  list.push_back({"--repeat", &flags.repeat, Cat("Time this many runs (default: ", flags.repeat, ")"), "N"});
  list.push_back({"--no-run", &flags.no_run, "Run nothing, and leave out the times"});
}

absl::Status TryProfile(const std::string& path, Artifact& artifact, const ProfileFlags& flags,
                        absl::StatusOr<Profile>& profile) {
  // Before the arguments are made, which may take gigabytes.
  absl::Status can_run = flags.no_run ? absl::CancelledError("--no-run was given") : AdaptToHost(path, artifact);
  if (can_run.ok()) can_run = MakeEngine(artifact).status();
  if (!can_run.ok()) {
    profile = can_run;
    return absl::OkStatus();
  }
  HF_ASSIGN_OR_RETURN(const std::vector<Tensor> arguments, LoadInputs(flags.inputs, artifact.parameters));
  profile = MeasureProfile(artifact, arguments, flags.repeat);
  return absl::OkStatus();
}

}  // namespace hlofarm
