// Where a downloaded artifact goes.
#pragma once

#include <filesystem>
#include <functional>
#include <set>
#include <string>

#include "artifact/file.h"
#include "base/descriptor.h"
#include "base/mutex.h"

namespace hlofarm::client {

// Passes all pieces of an artifact to its argument, in order.
using ArtifactDownload = std::function<absl::Status(const artifact::ByteSink&)>;
// Runs the download and keeps the result. If it returns DataLoss, it is called again and must start over.
using ArtifactSink = std::function<absl::Status(const ArtifactDownload&)>;

// Tracks the temporary files that are being written, so that an interrupted program can remove them. Thread-safe.
class PartialFiles {
 public:
  // On failure, the descriptor is not valid and errno is set.
  Descriptor Create(const std::filesystem::path& path);
  void Forget(const std::filesystem::path& path) {
    const MutexLock lock(mutex_);
    paths_.erase(path);
  }
  // Is meant for a process that is about to end: it keeps the lock, so all later calls block.
  void RemoveAll() ABSL_NO_THREAD_SAFETY_ANALYSIS;

 private:
  Mutex mutex_;
  std::set<std::filesystem::path> paths_ ABSL_GUARDED_BY(mutex_);
};

// Replaces the contents of `bytes`, which must outlive the sink.
ArtifactSink MemorySink(std::string& bytes);
// Writes the file whole or not at all, without holding it in memory. `partial_files` must outlive the sink.
ArtifactSink FileSink(std::filesystem::path path, PartialFiles& partial_files);

}  // namespace hlofarm::client
