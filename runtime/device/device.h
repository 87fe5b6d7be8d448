#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "artifact/artifact.h"
#include "runtime/device/stream.h"

namespace hlofarm::runtime {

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
  static absl::StatusOr<Device*> Get(options::DeviceKind kind, int ordinal = 0);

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

 protected:
  Device() = default;
};

}  // namespace hlofarm::runtime
