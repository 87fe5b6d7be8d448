#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "runtime/calls/handler.h"
#include "runtime/device/device.h"
#include "runtime/executor/run_options.h"

namespace hlofarm::runtime {

class Runner;

struct LoadOptions {
  // Where the artifact runs. Null means the CPU or GPU 0, as the artifact's target requires.
  Device* device = nullptr;
  // These serve external calls, in addition to the built-in handlers.
  std::vector<CallHandler> handlers;
};

// An artifact loaded on a device, which runs on its caller's buffers. Destroying it waits for its runs, and unloads its
// kernels, constants and library plans.
//
// Thread-safe, and any thread may call it without entering the device. Runs that overlap share the kernels and the
// constants, and each has a stream and plans of its own.
class Executable {
 public:
  // Refuses, by name, an artifact for an architecture, CPU or GPU that this host lacks, or with an external call that
  // no handler serves.
  static absl::StatusOr<std::unique_ptr<Executable>> Load(artifact::Artifact artifact, LoadOptions options = {});
  ~Executable();

  // Returns the artifact as it runs here: stale tuning is dropped, and the constants are on the device instead.
  const artifact::Artifact& artifact() const { return artifact_; }
  Device& device() const { return device_; }
  // Returns a message for the user if the artifact's tuning is stale on this host.
  const std::optional<std::string>& warning() const { return warning_; }
  // Returns the size that RunOptions::scratch must have.
  int64_t scratch_bytes() const { return artifact_.scratch_bytes + kBytesReadPastEnd; }

  // Runs the artifact once. A result may be its donor's buffer, which is then overwritten. No other argument is
  // written. Steps are bound when they first run, so this is where a library refuses a call.
  absl::Status Run(std::span<const BufferView> arguments, std::span<const BufferView> results,
                   const RunOptions& options = {});

 private:
  Executable(artifact::Artifact artifact, Device& device, std::vector<CallHandler> handlers);

  absl::Status LoadOnDevice();
  absl::Status UploadConstants();
  absl::Status CheckBuffers(std::span<const BufferView> buffers, const std::vector<Shape>& shapes,
                            std::string_view noun) const;
  absl::Status WithRunner(absl::FunctionRef<absl::Status(Runner&)> work);

  artifact::Artifact artifact_;
  Device& device_;
  const std::vector<CallHandler> handlers_;
  std::optional<std::string> warning_;
  std::unique_ptr<LoadedKernels> kernels_;
  Buffer constant_memory_;
  std::vector<std::byte*> constants_;
  Mutex mutex_;
  // The runners that no thread is using, by Device::HostThreads.
  std::map<int, std::vector<std::unique_ptr<Runner>>> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hlofarm::runtime
