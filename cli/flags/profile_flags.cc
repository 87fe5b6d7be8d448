#include "cli/flags/profile_flags.h"

#include "cli/flags/file_flags.h"

namespace hlofarm::cli {

std::vector<Flag> DeclareFlags(ProfileFlags& flags) {
  return {InputsFlag(flags.inputs),
          {"--repeat", &flags.repeat, Cat("Time this many runs (default: ", flags.repeat, ")"), "N"},
          {"--no-run", &flags.no_run, "Run nothing, and leave out the times"}};
}

absl::Status TryProfile(const std::string& path, artifact::Artifact& artifact, const ProfileFlags& flags,
                        absl::StatusOr<reports::Profile>& profile) {
  // The artifact loads first, since making its arguments may take gigabytes.
  const auto executable = flags.no_run ? absl::CancelledError("--no-run was given") : LoadExecutable(path, artifact);
  if (!executable.ok()) {
    profile = executable.status();
    return absl::OkStatus();
  }
  artifact.computations = (*executable)->artifact().computations;
  HF_ASSIGN_OR_RETURN(const std::vector<Tensor> arguments, LoadInputs(flags.inputs, artifact.parameters));
  profile = reports::MeasureProfile(**executable, arguments, flags.repeat);
  return absl::OkStatus();
}

}  // namespace hlofarm::cli
