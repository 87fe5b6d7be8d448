// Turns what a user asks for into requests that mean the same on every host.
#pragma once

#include "client/files/batch_file.h"
#include "worker/compiler.h"

namespace hlofarm {

// Returns a request that lacks only its model and the lock file's choices. It resolves the target and every `auto` for
// this host. An InvalidArgument error means that the options are misspelt or contradict each other.
absl::StatusOr<CompileRequest> MakeCompileRequest(const UserOptions& options, const Compiler& compiler);
// Returns the choices in the options' lock file, if there is one. An error is about that file.
absl::StatusOr<std::vector<Choice>> ReadLockedChoices(const UserOptions& options);

// Returns the name that a model's artifact gets, without the extension.
std::string ModelStem(const std::string& model_path);
// Calls MakeCompileRequest for each target of the batch. An error has the target's position in the file.
absl::StatusOr<std::vector<BatchTarget>> MakeBatchTargets(const BatchFile& batch, const Compiler& compiler);
// Returns a checked spec with a new id. It reads no model.
absl::StatusOr<BatchSpec> MakeBatchSpec(const BatchFile& batch, std::vector<BatchTarget> targets);

}  // namespace hlofarm
