#pragma once

#include <string>

#include "artifact/provenance.h"
#include "compiler/import/reader.h"

namespace hlofarm {

// "-" is standard input.
absl::StatusOr<Model> LoadModel(const std::string& path);
absl::StatusOr<Artifact> LoadArtifact(const std::string& path);
absl::StatusOr<DescribedArtifact> LoadDescribedArtifact(const std::string& path);
// Readies an artifact to run on this host, and prints a warning if its tuning is stale here.
absl::Status AdaptToHost(const std::string& path, Artifact& artifact);
// Fails if writing `output` would replace one of the inputs.
absl::Status CheckDistinct(const std::string& output, const std::vector<std::string>& inputs);

}  // namespace hlofarm
