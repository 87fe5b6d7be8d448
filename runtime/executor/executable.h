#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "options/target.h"
#include "runtime/calls/handler.h"
#include "runtime/device/device.h"
#include "runtime/executor/control_flow.h"

namespace hlofarm::runtime {

struct LoadOptions {
  // Where the artifact runs. Null means the CPU or GPU 0, as the artifact's target requires.
  Device* device = nullptr;
  // These serve external calls, in addition to the built-in handlers.
  std::vector<CallHandler> handlers;
};

// An argument or a result, in memory that the caller owns: the host's, or that of the executable's device.
struct BufferView {
  std::byte* data = nullptr;
  int64_t bytes = 0;
  options::DeviceKind device = options::DeviceKind::kCpu;
  bool is_padded = false;  // Whether kBytesReadPastEnd readable bytes are known to follow, as they do in a Buffer.
};

// What a caller passes to one run, besides its buffers.
struct RunOptions {
  // Executable::scratch_bytes of device memory at a multiple of 256. With null, the executable uses its own.
  std::byte* scratch = nullptr;
  // The run comes after the work that is in this stream, and before the work that is put there later. The call may then
  // return before the run has finished. With no stream, it returns when the results are ready.
  std::optional<NativeStream> stream;
  // Says that more runs on the same addresses will follow, so that CUDA graphs are built now and not once they recur.
  bool will_repeat = false;
  // If set, receives the time of each step. A first timed run on these addresses only binds the steps, so discard it.
  StepTimes* times = nullptr;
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

  // Returns the artifact as it runs here: with any fallback steps in place, and its constants on the device instead.
  const artifact::Artifact& artifact() const { return artifact_; }
  Device& device() const { return device_; }
  // Returns a message for the user if this host lacks a library, or the artifact's tuning is stale on it.
  const std::optional<std::string>& warning() const { return warning_; }
  // Returns the size that RunOptions::scratch must have.
  int64_t scratch_bytes() const { return artifact_.scratch_bytes + kBytesReadPastEnd; }

  // Runs the artifact once. A result may be its donor's buffer, which is then overwritten. No other argument is
  // written. Steps are bound when they first run, so this is where a library refuses a call.
  absl::Status Run(std::span<const BufferView> arguments, std::span<const BufferView> results,
                   const RunOptions& options = {});

 private:
  class Runner;

  Executable(artifact::Artifact artifact, Device& device, std::vector<CallHandler> handlers);

  absl::Status UploadConstants();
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
