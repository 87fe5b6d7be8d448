#include "runtime/executor/runner.h"

#include <unistd.h>

#include <algorithm>

#include "base/descriptor.h"
#include "runtime/calls/handler_table.h"

namespace hlofarm::runtime {
namespace {

constexpr uintptr_t kPageBytes = 4096;

}  // namespace

Runner::Runner(const Program& program, std::unique_ptr<Stream> stream)
    : artifact_(program.artifact),
      device_kind_(stream->device().kind()),
      reads_past_ends_(ReadsPastEnds(artifact_, program.handlers)),
      is_donated_(artifact_.parameters.size()),
      stream_(std::move(stream)),
      staged_arguments_(artifact_.parameters.size()),
      staged_results_(artifact_.results.size()),
      frame_{.arguments = std::vector<std::byte*>(artifact_.parameters.size() + (artifact_.takes_seed ? 1 : 0)),
             .results = std::vector<std::byte*>(artifact_.results.size()),
             .constants = program.constants},
      binder_(program.kernels, *stream_, program.handlers),
      steps_(BuildControlFlow(artifact_, frame_, binder_, /*times=*/nullptr)) {
  for (const int donor : artifact_.donors) {
    if (donor >= 0) is_donated_[donor] = true;
  }
}

absl::StatusOr<std::unique_ptr<Runner>> Runner::Create(const Program& program, Device& device) {
  HF_ASSIGN_OR_RETURN(std::unique_ptr<Stream> stream, device.CreateStream());
  std::unique_ptr<Runner> runner(new Runner(program, std::move(stream)));
  HF_ASSIGN_OR_RETURN(runner->event_, device.CreateEvent());
  return runner;
}

// A run that was put in a caller's stream may still be using the graphs, plans and buffers.
Runner::~Runner() { stream_->Wait().IgnoreError(); }

bool Runner::CanUseInPlace(const BufferView& buffer, Type type) const {
  if (buffer.device != device_kind_ || buffer.bytes == 0) return false;
  const auto start = reinterpret_cast<uintptr_t>(buffer.data);
  if (device_kind_ == options::DeviceKind::kCuda) return start % options::kGpuBufferAlignment == 0;
  // The page after the buffer's last may not be mapped.
  const uintptr_t left_in_page = -(start + buffer.bytes) % kPageBytes;
  return start % ByteWidth(type) == 0 && (!reads_past_ends_ || buffer.is_padded || left_in_page >= kBytesReadPastEnd);
}

absl::StatusOr<std::byte*> Runner::AllocateOnce(Buffer& buffer, int64_t bytes) {
  if (buffer.data() == nullptr) {
    HF_ASSIGN_OR_RETURN(buffer, stream_->device().Allocate(bytes));
  }
  return buffer.data();
}

absl::StatusOr<std::byte*> Runner::AddressFor(const BufferView& buffer, Type type, Buffer& staging) {
  if (CanUseInPlace(buffer, type)) return buffer.data;
  return AllocateOnce(staging, buffer.bytes);
}

absl::Status Runner::SetAddresses(std::span<const BufferView> arguments, std::span<const BufferView> results,
                                  std::byte* scratch) {
  if (scratch == nullptr) {
    HF_ASSIGN_OR_RETURN(scratch, AllocateOnce(scratch_, artifact_.scratch_bytes));
  }
  frame_.Set(frame_.scratch, scratch);
  for (size_t i = 0; i < results.size(); ++i) {
    HF_ASSIGN_OR_RETURN(std::byte* const address,
                        AddressFor(results[i], artifact_.results[i].type, staged_results_[i]));
    frame_.Set(frame_.results[i], address);
    // The steps overwrite a donated argument, so it starts out where its result belongs.
    if (const int donor = artifact_.donors[i]; donor >= 0) frame_.Set(frame_.arguments[donor], address);
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (is_donated_[i]) continue;
    HF_ASSIGN_OR_RETURN(std::byte* const address,
                        AddressFor(arguments[i], artifact_.parameters[i].type, staged_arguments_[i]));
    frame_.Set(frame_.arguments[i], address);
  }
  return absl::OkStatus();
}

absl::Status Runner::Copy(const BufferView& from, const BufferView& to) {
  if (from.data == to.data || from.bytes == 0) return absl::OkStatus();
  if (from.device == to.device) return stream_->Copy(from.data, to.data, from.bytes);
  if (to.device == options::DeviceKind::kCpu) return stream_->Download(from.data, to.data, from.bytes);
  return stream_->Upload({reinterpret_cast<const char*>(from.data), static_cast<size_t>(from.bytes)}, to.data);
}

// The seed comes from the kernel, so that no two runs share their numbers, not even those of a process and its forked
// child. It is stored outside every segment, since a CUDA graph would replay the value that it captured.
absl::Status Runner::StoreSeed() {
  uint64_t seed = 0;
  if (getentropy(&seed, sizeof(seed)) != 0) return Cannot("get a seed for rng");
  HF_ASSIGN_OR_RETURN(std::byte* const address, AllocateOnce(seed_, sizeof(seed)));
  frame_.Set(frame_.arguments.back(), address);
  return stream_->Store(seed, address);
}

absl::Status Runner::RunTimed(StepTimes& times) {
  // The timed steps point into times_, so only the first call may change its sizes.
  times_.computations.resize(artifact_.computations.size());
  for (size_t i = 0; i < times_.computations.size(); ++i) {
    auto& [runs, seconds] = times_.computations[i];
    runs = 0;
    seconds.resize(artifact_.computations[i].steps.size());
    std::ranges::fill(seconds, 0);
  }
  times_.copy_seconds = 0;
  if (timed_steps_ == nullptr) timed_steps_ = BuildControlFlow(artifact_, frame_, binder_, &times_);
  HF_RETURN_IF_ERROR(timed_steps_());
  times = times_;
  return absl::OkStatus();
}

absl::Status Runner::Enqueue(std::span<const BufferView> arguments, std::span<const BufferView> results,
                             const RunOptions& options) {
  frame_.will_repeat = options.will_repeat;
  HF_RETURN_IF_ERROR(SetAddresses(arguments, results, options.scratch));
  const auto on_device = [&](std::byte* address, const BufferView& like) {
    return BufferView{.data = address, .bytes = like.bytes, .device = device_kind_};
  };
  for (size_t i = 0; i < arguments.size(); ++i) {
    HF_RETURN_IF_ERROR(Copy(arguments[i], on_device(frame_.arguments[i], arguments[i])));
  }
  if (artifact_.takes_seed) HF_RETURN_IF_ERROR(StoreSeed());
  HF_RETURN_IF_ERROR(options.times != nullptr ? RunTimed(*options.times) : steps_());
  for (size_t i = 0; i < results.size(); ++i) {
    HF_RETURN_IF_ERROR(Copy(on_device(frame_.results[i], results[i]), results[i]));
  }
  return absl::OkStatus();
}

// Makes the later work of the second stream wait for the work so far of the first.
absl::Status Runner::Order(NativeStream first, NativeStream second) {
  HF_RETURN_IF_ERROR(event_->Record(first));
  return event_->Block(second);
}

absl::Status Runner::Run(std::span<const BufferView> arguments, std::span<const BufferView> results,
                         const RunOptions& options) {
  if (options.stream) HF_RETURN_IF_ERROR(Order(*options.stream, stream_->native()));
  absl::Status status = Enqueue(arguments, results, options);
  // This is needed after a failure too, since the steps before it may still be using the caller's memory.
  status.Update(options.stream ? Order(stream_->native(), *options.stream) : stream_->Wait());
  return status;
}

}  // namespace hlofarm::runtime
