// Handles the models and artifacts that a command line names.
#pragma once

#include <filesystem>
#include <string>

#include "artifact/provenance.h"
#include "cli/command.h"

namespace hlofarm {

Flag ModelArgument(std::string& path);
Flag ArtifactArgument(std::string& path);

absl::StatusOr<DescribedArtifact> LoadDescribedArtifact(const std::string& path);
// Fails if writing `output` would replace one of the inputs.
absl::Status CheckDistinct(const std::string& output, const std::vector<std::string>& inputs);
// Makes the folder and its parents. An empty path means the current folder.
absl::Status MakeFolder(const std::filesystem::path& folder);

}  // namespace hlofarm
