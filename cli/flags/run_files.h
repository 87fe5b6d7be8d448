// Loads what a run needs from the files that a command line names, and saves its results.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "cli/command.h"
#include "compiler/import/reader.h"
#include "runtime/executor/host_call.h"

namespace hlofarm {

Flag InputsFlag(std::string& path);
Flag OutputsFlag(std::string& path);

// The path "-" means standard input.
absl::StatusOr<Model> LoadModel(const std::string& path);
// Prints a warning that names `path` if the artifact's tuning is stale on this host.
absl::StatusOr<std::unique_ptr<Executable>> LoadExecutable(const std::string& path, Artifact artifact);
// Reads a .npz file, or makes seeded random values if the path is empty.
absl::StatusOr<std::vector<Tensor>> LoadInputs(const std::string& path, std::span<const Shape> parameters);
// Writes a .npz file, unless the path is empty.
absl::Status SaveOutputs(const std::string& path, std::span<const Tensor> results);

}  // namespace hlofarm
