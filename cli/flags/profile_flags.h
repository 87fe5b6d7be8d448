// The flags with which `report` and `diff` run an artifact to time it.
#pragma once

#include "cli/command.h"
#include "reports/profile/profile.h"

namespace hlofarm::cli {

struct ProfileFlags {
  std::string inputs;
  int repeat = reports::kDefaultProfileRuns;
  bool no_run = false;
};

std::vector<Flag> DeclareFlags(ProfileFlags& flags);

// Sets `profile` to the times, or to the reason why the artifact was not run, such as a missing GPU. It drops tuning
// that is stale on this host from the artifact. The returned error is about the file of inputs.
absl::Status TryProfile(const std::string& path, artifact::Artifact& artifact, const ProfileFlags& flags,
                        absl::StatusOr<reports::Profile>& profile);

}  // namespace hlofarm::cli
