#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/device/engine.h"
#include "runtime/executor/buffers.h"

namespace hlofarm {

// An argument or a result, in memory that the caller owns.
struct CallerBuffer {
  std::byte* data = nullptr;
  int64_t bytes = 0;
  DeviceKind device = DeviceKind::kCpu;
};

inline int64_t ScratchBytes(const Artifact& artifact) { return artifact.scratch_bytes + kBytesReadPastEnd; }

struct RunOptions {
  std::byte* scratch = nullptr;  // Of ScratchBytes; null for the runner's own.
  // The CUDA stream in which the run takes its place. With none, the run is over when the call returns.
  std::optional<void*> stream;
};

// Runs an artifact on buffers that may be elsewhere each time. They are used where they lie. Only one that the
// steps cannot use there goes by way of a stand-in of the runner's. Not thread-safe.
class Runner {
 public:
  // The artifact must outlive the runner.
  static absl::StatusOr<std::unique_ptr<Runner>> Make(const Artifact& artifact, std::unique_ptr<Engine> engine,
                                                      std::vector<std::byte*> constants);

  // For buffers whose number and sizes have been checked.
  absl::Status Run(std::span<const CallerBuffer> arguments, std::span<const CallerBuffer> results,
                   const RunOptions& options);

 private:
  Runner(const Artifact& artifact, std::unique_ptr<Engine> engine);

  bool IsUsable(const CallerBuffer& buffer, Type type) const;
  absl::StatusOr<std::byte*> Place(const CallerBuffer& buffer, Type type, std::byte*& stand_in);
  absl::Status Copy(const CallerBuffer& from, const CallerBuffer& to);
  absl::Status Enqueue(std::span<const CallerBuffer> arguments, std::span<const CallerBuffer> results,
                       std::byte* scratch);

  const Artifact& artifact_;
  const bool reads_past_ends_;
  const std::unique_ptr<Engine> engine_;
  Buffers buffers_;    // Of the present run.
  Buffers stand_ins_;  // Each is null until it is needed.
  Action run_;
};

}  // namespace hlofarm
