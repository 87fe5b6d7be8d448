#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "runtime/executor/runner.h"

namespace hlofarm {

// An artifact loaded on its device, which runs on its caller's memory. Thread-safe: runs that overlap share the
// constants, and each has a runner of its own.
class SharedExecutable {
 public:
  // Refuses, by name, an artifact for a CPU or GPU that this host lacks.
  static absl::StatusOr<std::unique_ptr<SharedExecutable>> Load(Artifact artifact);
  ~SharedExecutable();

  // Without its constants, which are on the device.
  const Artifact& artifact() const { return artifact_; }
  // That its tuning is stale on this host.
  const std::optional<std::string>& warning() const { return warning_; }

  // A result may be its donor's buffer, which is then overwritten. No other argument is written.
  absl::Status Run(std::span<const CallerBuffer> arguments, std::span<const CallerBuffer> results,
                   const RunOptions& options = {});

 private:
  explicit SharedExecutable(Artifact artifact) : artifact_(std::move(artifact)) {}

  absl::Status Check(std::span<const CallerBuffer> buffers, const std::vector<Shape>& shapes,
                     std::string_view noun) const;
  absl::Status Start();
  absl::StatusOr<Runner*> TakeRunner(int threads);
  // The threads that a run which this thread starts would have. Zero on a GPU.
  absl::StatusOr<int> ThreadsOfRun() const;

  Artifact artifact_;
  std::optional<std::string> warning_;
  std::vector<std::byte*> constants_;  // In the first runner's memory.
  std::mutex mutex_;
  std::vector<std::unique_ptr<Runner>> runners_;
  // By their number of threads, for which the plans of the CPU's libraries are made.
  std::map<int, std::vector<Runner*>> idle_;
};

}  // namespace hlofarm
