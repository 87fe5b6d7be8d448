// Declares, loads and saves the files that a command line names.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "artifact/provenance.h"
#include "cli/commands.h"
#include "compiler/import/reader.h"
#include "reports/profile/profile.h"
#include "runtime/executor/host_call.h"

namespace hlofarm::cli {

inline Flag ModelArgument(std::string& path) {
  return {"MODEL", &path, "A file of HLO or StableHLO text, or - for standard input"};
}
inline Flag ArtifactArgument(std::string& path) { return {"ARTIFACT", &path, "A .hfx file"}; }
inline Flag InputsFlag(std::string& path) {
  return {"--inputs", &path,
          "Read the arguments from this file of numpy.savez(file, *arrays) (default: seeded random ones)", "FILE"};
}
inline Flag OutputsFlag(std::string& path) {
  return {"--outputs", &path, "Write the results to this .npz file", "FILE"};
}

// The path "-" means standard input.
absl::StatusOr<compiler::Model> LoadModel(const std::string& path);
absl::StatusOr<artifact::DescribedArtifact> LoadDescribedArtifact(const std::string& path);
// Prints a warning that names `path` if the artifact's tuning is stale on this host.
absl::StatusOr<std::unique_ptr<runtime::Executable>> LoadExecutable(const std::string& path,
                                                                    artifact::Artifact artifact);
// Reads a .npz file, or makes seeded random values if the path is empty.
absl::StatusOr<std::vector<Tensor>> LoadInputs(const std::string& path, std::span<const Shape> parameters);
// Writes a .npz file, unless the path is empty.
absl::Status SaveOutputs(const std::string& path, std::span<const Tensor> results);

// Fails if writing `output` would replace one of the inputs.
absl::Status CheckDistinct(const std::string& output, const std::vector<std::string>& inputs);
// Makes the folder and its parents. An empty path means the current folder.
absl::Status MakeFolder(const std::filesystem::path& folder);

// The flags with which `report` and `diff` run an artifact to time it.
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
