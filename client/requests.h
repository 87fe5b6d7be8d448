// Turns what a user asks for into requests that mean the same on every host.
#pragma once

#include "client/files/batch_file.h"
#include "worker/compiler.h"

namespace hlofarm::client {

// Returns a request that lacks only its model and the lock file's choices. It resolves the target and every `auto` for
// this host. An InvalidArgument error means that the options are misspelt or contradict each other.
absl::StatusOr<protocol::CompileRequest> MakeCompileRequest(const options::UserOptions& options,
                                                            const worker::Compiler& compiler);
// Returns the choices in the options' lock file, if there is one. An error is about that file.
absl::StatusOr<std::vector<options::Choice>> ReadLockedChoices(const options::UserOptions& options);

// Returns the name that a model's artifact gets, without the extension.
std::string ModelStem(const std::string& model_path);
// Calls MakeCompileRequest for each target of the batch. An error has the target's position in the file.
absl::StatusOr<std::vector<protocol::BatchTarget>> MakeBatchTargets(const BatchFile& batch,
                                                                    const worker::Compiler& compiler);
// Returns a checked spec with a new id. It reads no model.
absl::StatusOr<protocol::BatchSpec> MakeBatchSpec(const BatchFile& batch, std::vector<protocol::BatchTarget> targets);

}  // namespace hlofarm::client
