// A client's side of one compilation.
#pragma once

#include <filesystem>
#include <mutex>
#include <set>

#include "protocol/session.h"

namespace hlofarm {

// The temporary files that are being written, so that an interrupted command can remove them. Thread-safe.
class PartialFiles {
 public:
  // Not valid, with errno set, on failure.
  Descriptor Create(const std::filesystem::path& path);
  void Forget(const std::filesystem::path& path);
  // For a process about to end: the other calls block from then on.
  void RemoveAll();

 private:
  std::mutex mutex_;
  std::set<std::filesystem::path> paths_;
};

// Writes the artifact that `ask` names, whole or not at all. Asks again if the farm turns out to have lost a part.
absl::StatusOr<Compiled> FetchArtifact(Session& session, const std::function<absl::StatusOr<Compiled>()>& ask,
                                       const std::filesystem::path& artifact, PartialFiles& partial_files);

// Asks for the artifact, uploads the model only if the farm wants it, and writes `artifact` whole or not at all.
// Fills in the request's model.
absl::StatusOr<Compiled> CompileOnFarm(Session& session, CompileRequest request, const Bytes& model,
                                       const std::filesystem::path& artifact, PartialFiles& partial_files,
                                       const Session::ProgressHandler& on_progress);

}  // namespace hlofarm
