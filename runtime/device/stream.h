#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "runtime/device/buffer.h"

namespace hlofarm::runtime {

class Device;

// A step that is bound to a stream and to addresses. It may return before the device has done the work.
using Action = std::function<absl::Status()>;

// Returns an action that runs the given ones in turn, and stops at the first that fails.
Action InOrder(std::vector<Action> actions);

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

}  // namespace hlofarm::runtime
