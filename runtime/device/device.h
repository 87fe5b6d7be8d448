// The interfaces that each kind of device implements.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "artifact/artifact.h"
#include "base/status.h"

namespace hlofarm::runtime {

// Some CPU libraries read this far past the end of an operand.
inline constexpr int64_t kBytesReadPastEnd = 16;

// Memory on a device. It is aligned for any array, and kBytesReadPastEnd readable bytes follow it. Copies share the
// memory, and the last one frees it, so keep one until the work that uses it has finished.
class Buffer {
 public:
  Buffer() = default;
  Buffer(std::shared_ptr<std::byte> memory, int64_t bytes) : memory_(std::move(memory)), bytes_(bytes) {}

  // Returns an address on the device, or null for a default-constructed buffer.
  std::byte* data() const { return memory_.get(); }
  int64_t bytes() const { return bytes_; }
  // Returns a buffer that shares this one's first bytes.
  Buffer First(int64_t bytes) const { return {memory_, bytes}; }

 private:
  std::shared_ptr<std::byte> memory_;
  int64_t bytes_ = 0;
};

class Device;

// A step that is bound to a stream and to addresses. It may return before the device has done the work.
using Action = std::function<absl::Status()>;

// Returns an action that runs the given ones in turn, and stops at the first that fails.
inline Action InOrder(std::vector<Action> actions) {
  if (actions.size() == 1) return std::move(actions.front());
  return [actions = std::move(actions)] {
    for (const Action& action : actions) HF_RETURN_IF_ERROR(action());
    return absl::OkStatus();
  };
}

// A CUstream on a GPU, where null is the legacy default stream. It is null on a CPU.
using NativeStream = void*;

// A queue of work that a device does in order. On a CPU, the calling thread does the work at once. A stream must
// outlive the actions bound to it, and destroying it waits for its work. Not thread-safe.
class Stream {
 public:
  explicit Stream(Device& device) : device_(device) {}
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  virtual ~Stream() = default;

  Device& device() const { return device_; }
  virtual NativeStream native() const = 0;

  // Returns when all the work so far is done.
  virtual absl::Status Wait() = 0;

  // Both have finished with the host's memory when they return.
  virtual absl::Status Upload(std::string_view from, std::byte* to) = 0;
  virtual absl::Status Download(const std::byte* from, void* to, int64_t bytes) = 0;
  // Both write device memory after the work so far, without waiting for it.
  virtual absl::Status Copy(const std::byte* from, std::byte* to, int64_t bytes) = 0;
  virtual absl::Status Store(uint64_t word, std::byte* to) = 0;

  // Returns uninitialized memory for this stream's work alone, such as a table of pointers that an action captures. It
  // may be dropped while work on it is queued, and is then reused cheaply. It must not outlive the stream.
  virtual absl::StatusOr<Buffer> AllocateTemporary(int64_t bytes) = 0;

  // Returns one action for a sequence of actions bound to this stream. On a GPU it launches a CUDA graph.
  virtual absl::StatusOr<Action> Combine(std::vector<Action> actions) = 0;
  // Like Combine, but the action waits for the device and then adds the time of each action to its entry of `seconds`.
  virtual absl::StatusOr<Action> CombineTimed(std::vector<Action> actions, std::vector<double*> seconds) = 0;

 private:
  Device& device_;
};

// A point in one stream's work for which another stream can wait, while the host does not. It takes native streams,
// since they may belong to another program. Not thread-safe.
class Event {
 public:
  virtual ~Event() = default;

  // Marks the end of the work that is in the stream so far.
  virtual absl::Status Record(NativeStream stream) = 0;
  // Makes the stream's later work wait for the latest mark.
  virtual absl::Status Block(NativeStream stream) = 0;
};

// An artifact's kernels, loaded on a device. Destroying it unloads them, so it must outlive its actions and their work.
// Thread-safe.
class LoadedKernels {
 public:
  virtual ~LoadedKernels() = default;

  virtual Action BindLaunch(int kernel, std::vector<void*> arguments, Stream& stream) const = 0;
};

// The host's CPU or one of its GPUs. There is one object for each, which lives as long as the process. Thread-safe.
//
// A thread must be inside Borrow, or have called Enter, to create anything on the device or to give it work. Any thread
// may destroy what was created.
class Device {
 public:
  // Returns the device, or why it cannot be used. GPUs are numbered as CUDA numbers them, and the CPU is number 0. This
  // starts no CUDA context, so it is cheap enough for asking what the host has.
  static absl::StatusOr<Device*> Get(options::DeviceKind kind, int ordinal = 0) {
    if (kind == options::DeviceKind::kCuda) return GetCuda(ordinal);
    if (ordinal != 0) return Invalid("there is no CPU ", ordinal, "; all of the host's cores are CPU 0");
    return &GetCpu();
  }

  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  virtual options::DeviceKind kind() const = 0;
  // These describe a GPU: its name, such as "NVIDIA H100 80GB HBM3", and its compute capability, such as 90.
  virtual std::string model() const { return ""; }
  virtual int sm() const { return 0; }

  // Refuses, by name, an artifact whose code this device cannot run. Any thread may call it.
  virtual absl::Status CheckCanRun(const artifact::Artifact& artifact) const = 0;

  // Prepares one of our own threads to use the device: it sets the thread's OpenMP team, or its CUDA context.
  virtual absl::Status Enter() = 0;
  // Calls `work` on a thread that belongs to another program, as if after Enter and in the standard floating-point
  // mode. The thread gets its own settings back afterwards. On a CPU, forks wait meanwhile, and the call works in a
  // forked child too. Calls must not nest.
  virtual absl::Status Borrow(absl::FunctionRef<absl::Status()> work) = 0;
  // Returns how many host threads would share the work that this thread starts. A step must run with as many threads as
  // it was bound with, since the plans of CPU libraries depend on that.
  virtual int HostThreads() const { return 1; }

  // Returns zeroed memory.
  virtual absl::StatusOr<Buffer> Allocate(int64_t bytes) = 0;
  virtual absl::StatusOr<std::unique_ptr<Stream>> CreateStream() = 0;
  virtual absl::StatusOr<std::unique_ptr<Event>> CreateEvent() = 0;
  // The kernels must be those of an artifact that has passed CheckCanRun.
  virtual absl::StatusOr<std::unique_ptr<LoadedKernels>> LoadKernels(const std::vector<artifact::Kernel>& kernels) = 0;

  // Pushes the bytes out of the device's caches before a timing, where the device allows that.
  virtual void Evict(const std::byte* /*from*/, int64_t /*bytes*/) {}

 private:
  // runtime/cpu/ and runtime/cuda/ define these.
  static Device& GetCpu();
  static absl::StatusOr<Device*> GetCuda(int ordinal);
};

}  // namespace hlofarm::runtime
