#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/executor/control_flow.h"

namespace hlofarm::runtime {

// What one run of an executable needs to itself: a stream, bound steps and staging buffers. It runs on the caller's
// buffers, which may change between calls. A buffer that is misaligned or on another device is copied through a staging
// buffer. Not thread-safe, and the device must be entered.
class Runner {
 public:
  // What the runners of one executable share. All of it must outlive them.
  struct Program {
    const artifact::Artifact& artifact;
    const LoadedKernels& kernels;
    const std::vector<std::byte*>& constants;
    std::span<const CallHandler> handlers;
  };

  static absl::StatusOr<std::unique_ptr<Runner>> Create(const Program& program, Device& device);
  ~Runner();

  // The caller has checked the number and the sizes of the buffers.
  absl::Status Run(std::span<const BufferView> arguments, std::span<const BufferView> results,
                   const RunOptions& options);

 private:
  Runner(const Program& program, std::unique_ptr<Stream> stream);

  bool CanUseInPlace(const BufferView& buffer, Type type) const;
  absl::StatusOr<std::byte*> AddressFor(const BufferView& buffer, Type type, Buffer& staging);
  absl::StatusOr<std::byte*> AllocateOnce(Buffer& buffer, int64_t bytes);
  absl::Status SetAddresses(std::span<const BufferView> arguments, std::span<const BufferView> results,
                            std::byte* scratch);
  absl::Status Copy(const BufferView& from, const BufferView& to);
  absl::Status StoreSeed();
  absl::Status RunTimed(StepTimes& times);
  absl::Status Enqueue(std::span<const BufferView> arguments, std::span<const BufferView> results,
                       const RunOptions& options);
  absl::Status Order(NativeStream first, NativeStream second);

  const artifact::Artifact& artifact_;
  const options::DeviceKind device_kind_;
  const bool reads_past_ends_;
  std::vector<bool> is_donated_;  // For each parameter.
  const std::unique_ptr<Stream> stream_;
  std::unique_ptr<Event> event_;
  // These buffers are allocated on first need.
  std::vector<Buffer> staged_arguments_;
  std::vector<Buffer> staged_results_;
  Buffer scratch_;
  Buffer seed_;
  Frame frame_;
  StepBinder binder_;
  StepTimes times_;
  Action steps_;
  Action timed_steps_;  // Built on first need.
};

}  // namespace hlofarm::runtime
