#include "runtime/executor/executable.h"

#include <unistd.h>

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "base/descriptor.h"
#include "runtime/calls/handler_table.h"
#include "runtime/calls/host_needs.h"
#include "runtime/calls/stale_tuning.h"
#include "runtime/executor/copy_array.h"

namespace hlofarm::runtime {
namespace {

constexpr uintptr_t kPageBytes = 4096;

absl::Status CheckBuffers(std::span<const BufferView> buffers, const std::vector<Shape>& shapes, std::string_view noun,
                          const artifact::Artifact& artifact) {
  const options::Target& target = artifact.target;
  if (buffers.size() != shapes.size()) {
    return Invalid("the model has ", shapes.size(), " ", noun, shapes.size() == 1 ? "" : "s", ", and was given ",
                   buffers.size());
  }
  for (size_t i = 0; i < buffers.size(); ++i) {
    const BufferView& buffer = buffers[i];
    if (buffer.bytes != shapes[i].Bytes() && buffer.bytes != artifact.BytesOf(shapes[i])) {
      return Invalid(noun, " ", i, " has ", buffer.bytes, " bytes, and the model's ", shapes[i].ToString(), " has ",
                     shapes[i].Bytes());
    }
    if (buffer.data == nullptr && buffer.bytes > 0) return Invalid(noun, " ", i, " has no address");
    if (buffer.device == options::DeviceKind::kCuda && !target.is_gpu()) {
      return Invalid(noun, " ", i, " is on a GPU, and the artifact is for ", target.ShortName());
    }
  }
  return absl::OkStatus();
}

// Settles which steps run on this host, and how. Returns a warning if they are not the ones that were chosen.
absl::StatusOr<std::optional<std::string>> AdaptToHost(artifact::Artifact& artifact, const Device& device,
                                                       std::span<const CallHandler> handlers) {
  HF_ASSIGN_OR_RETURN(const std::optional<std::string> missing, ReplaceMissingLibraries(artifact, handlers));
  const std::optional<std::string> stale = DropStaleTuning(artifact, GpuHost::For(artifact.computations, device.sm()));
  // Waiting for the device is an effect too, in that no CUDA graph can replay it.
  for (artifact::CompiledComputation& computation : artifact.computations)
    computation.has_effects |= WaitsForDevice(computation.steps, device.kind(), handlers);
  if (missing && stale) return Cat(*missing, "; and ", *stale);
  return missing ? missing : stale;
}

}  // namespace

// What one run of an executable needs to itself: a stream, bound steps and staging buffers. It runs on the caller's
// buffers, which may change between calls. A buffer that is misaligned or on another device is copied through a staging
// buffer. Not thread-safe, and the device must be entered.
class Executable::Runner {
 public:
  Runner(const Executable& executable, std::unique_ptr<Stream> stream, std::unique_ptr<Event> event)
      : artifact_(executable.artifact_),
        device_kind_(stream->device().kind()),
        reads_past_ends_(ReadsPastEnds(artifact_, executable.handlers_)),
        is_donated_(artifact_.parameters.size()),
        stream_(std::move(stream)),
        event_(std::move(event)),
        frame_{.arguments = std::vector<std::byte*>(artifact_.parameters.size() + (artifact_.takes_seed ? 1 : 0)),
               .results = std::vector<std::byte*>(artifact_.results.size()),
               .constants = executable.constants_},
        binder_(*executable.kernels_, *stream_, executable.handlers_),
        steps_(BuildControlFlow(artifact_, frame_, binder_, /*times=*/nullptr)) {
    for (const int donor : artifact_.donors) {
      if (donor >= 0) is_donated_[donor] = true;
    }
  }

  // A run that was put in a caller's stream may still be using the graphs, plans and buffers.
  ~Runner() { stream_->Wait().IgnoreError(); }

  // The caller has checked the number and the sizes of the buffers.
  absl::Status Run(std::span<const BufferView> arguments, std::span<const BufferView> results,
                   const RunOptions& options) {
    if (options.stream) HF_RETURN_IF_ERROR(Order(*options.stream, stream_->native()));
    absl::Status status = Enqueue(arguments, results, options);
    // This is needed after a failure too, since the steps before it may still be using the caller's memory.
    status.Update(options.stream ? Order(stream_->native(), *options.stream) : stream_->Wait());
    return status;
  }

 private:
  bool CanUseInPlace(const BufferView& buffer, Type type) const {
    if (buffer.device != device_kind_ || buffer.bytes == 0) return false;
    const auto start = reinterpret_cast<uintptr_t>(buffer.data);
    if (device_kind_ == options::DeviceKind::kCuda) return start % options::kGpuBufferAlignment == 0;
    // The page after the buffer's last may not be mapped.
    const uintptr_t left_in_page = -(start + buffer.bytes) % kPageBytes;
    return start % ByteWidth(type) == 0 && (!reads_past_ends_ || buffer.is_padded || left_in_page >= kBytesReadPastEnd);
  }

  absl::StatusOr<std::byte*> AllocateOnce(Buffer& buffer, int64_t bytes) {
    if (buffer.data() == nullptr) {
      HF_ASSIGN_OR_RETURN(buffer, stream_->device().Allocate(bytes));
    }
    return buffer.data();
  }

  absl::StatusOr<std::byte*> AddressFor(const BufferView& buffer, const Shape& shape, Buffer& staging) {
    const int64_t bytes = artifact_.BytesOf(shape);
    return buffer.bytes == bytes && CanUseInPlace(buffer, shape.type) ? buffer.data : AllocateOnce(staging, bytes);
  }

  absl::Status SetAddresses(std::span<const BufferView> arguments, std::span<const BufferView> results,
                            std::byte* scratch) {
    if (scratch == nullptr) {
      HF_ASSIGN_OR_RETURN(scratch, AllocateOnce(scratch_, artifact_.scratch_bytes));
    }
    frame_.Set(frame_.scratch, scratch);
    for (size_t i = 0; i < results.size(); ++i) {
      HF_ASSIGN_OR_RETURN(auto* address, AddressFor(results[i], artifact_.results[i], staged_results_[i]));
      frame_.Set(frame_.results[i], address);
      // The steps overwrite a donated argument, so it starts out where its result belongs.
      if (const int donor = artifact_.donors[i]; donor >= 0) frame_.Set(frame_.arguments[donor], address);
    }
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (is_donated_[i]) continue;
      HF_ASSIGN_OR_RETURN(auto* address, AddressFor(arguments[i], artifact_.parameters[i], staged_arguments_[i]));
      frame_.Set(frame_.arguments[i], address);
    }
    return absl::OkStatus();
  }

  BufferView ViewOf(std::byte* address, const Shape& shape) const {
    return {address, artifact_.BytesOf(shape), device_kind_};
  }

  // The seed comes from the kernel, so that no two runs share their numbers, not even those of a process and its forked
  // child. It is stored outside every segment, since a CUDA graph would replay the value that it captured.
  absl::Status StoreSeed() {
    uint64_t seed = 0;
    if (getentropy(&seed, sizeof(seed)) != 0) return Cannot("get a seed for rng");
    HF_ASSIGN_OR_RETURN(std::byte* const address, AllocateOnce(seed_, sizeof(seed)));
    frame_.Set(frame_.arguments.back(), address);
    return stream_->Store(seed, address);
  }

  absl::Status RunTimed(StepTimes& times) {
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

  absl::Status Enqueue(std::span<const BufferView> arguments, std::span<const BufferView> results,
                       const RunOptions& options) {
    frame_.will_repeat = options.will_repeat;
    HF_RETURN_IF_ERROR(SetAddresses(arguments, results, options.scratch));
    for (size_t i = 0; i < arguments.size(); ++i) {
      HF_RETURN_IF_ERROR(CopyArray(arguments[i], ViewOf(frame_.arguments[i], artifact_.parameters[i]), *stream_));
    }
    if (artifact_.takes_seed) HF_RETURN_IF_ERROR(StoreSeed());
    HF_RETURN_IF_ERROR(options.times != nullptr ? RunTimed(*options.times) : steps_());
    for (size_t i = 0; i < results.size(); ++i) {
      HF_RETURN_IF_ERROR(CopyArray(ViewOf(frame_.results[i], artifact_.results[i]), results[i], *stream_));
    }
    return absl::OkStatus();
  }

  // Makes the later work of the second stream wait for the work so far of the first.
  absl::Status Order(NativeStream first, NativeStream second) {
    HF_RETURN_IF_ERROR(event_->Record(first));
    return event_->Block(second);
  }

  const artifact::Artifact& artifact_;
  const options::DeviceKind device_kind_;
  const bool reads_past_ends_;
  std::vector<bool> is_donated_;  // For each parameter.
  const std::unique_ptr<Stream> stream_;
  const std::unique_ptr<Event> event_;
  // These buffers are allocated on first need.
  std::vector<Buffer> staged_arguments_ = std::vector<Buffer>(artifact_.parameters.size());
  std::vector<Buffer> staged_results_ = std::vector<Buffer>(artifact_.results.size());
  Buffer scratch_;
  Buffer seed_;
  Frame frame_;
  StepBinder binder_;
  StepTimes times_;
  Action steps_;
  Action timed_steps_;  // Built on first need.
};

Executable::Executable(artifact::Artifact artifact, Device& device, std::vector<CallHandler> handlers)
    : artifact_(std::move(artifact)), device_(device), handlers_(std::move(handlers)) {}

absl::StatusOr<std::unique_ptr<Executable>> Executable::Load(artifact::Artifact artifact, LoadOptions options) {
  HF_RETURN_IF_ERROR(CheckArtifactAndCalls(artifact, options.handlers));
  const absl::StatusOr<Device*> found =
      options.device != nullptr ? options.device : Device::Get(artifact.target.device());
  if (!found.ok()) {
    return absl::FailedPreconditionError(Cat("the artifact is for ", artifact.target.ShortName(),
                                             ", and no GPU can be used here: ", found.status().message()));
  }
  Device& device = **found;
  HF_RETURN_IF_ERROR(device.CheckCanRun(artifact));
  std::unique_ptr<Executable> loaded(new Executable(std::move(artifact), device, std::move(options.handlers)));
  HF_RETURN_IF_ERROR(device.Borrow([&] {
    HF_ASSIGN_OR_RETURN(loaded->warning_, AdaptToHost(loaded->artifact_, device, loaded->handlers_));
    HF_ASSIGN_OR_RETURN(loaded->kernels_, device.LoadKernels(loaded->artifact_.kernels));
    HF_RETURN_IF_ERROR(loaded->UploadConstants());
    // The first runner is created here, so that the first run need not do it.
    return loaded->WithRunner([](Runner& /*runner*/) { return absl::OkStatus(); });
  }));
  return loaded;
}

absl::Status Executable::UploadConstants() {
  if (artifact_.constants.empty()) return absl::OkStatus();
  const auto room_for = [&](const std::string& constant) {
    return RoundUp(std::ssize(constant), artifact_.target.alignment());
  };
  int64_t total = 0;
  for (const std::string& constant : artifact_.constants) total += room_for(constant);
  HF_ASSIGN_OR_RETURN(constant_memory_, device_.Allocate(total));
  HF_ASSIGN_OR_RETURN(const std::unique_ptr<Stream> stream, device_.CreateStream());
  std::byte* next = constant_memory_.data();
  for (const std::string& constant : artifact_.constants) {
    HF_RETURN_IF_ERROR(stream->Upload(constant, constants_.emplace_back(next)));
    next += room_for(constant);
  }
  artifact_.constants.clear();
  return absl::OkStatus();
}

// The libraries need the device entered to destroy their plans. If it cannot be entered, there never was a runner.
Executable::~Executable() {
  const auto destroy_runners = [this] {
    const MutexLock lock(mutex_);
    idle_.clear();
    return absl::OkStatus();
  };
  device_.Borrow(destroy_runners).IgnoreError();
}

// Lends `work` an idle runner, or a new one if there is none.
absl::Status Executable::WithRunner(absl::FunctionRef<absl::Status(Runner&)> work) {
  const int threads = device_.HostThreads();
  std::unique_ptr<Runner> runner;
  {
    const MutexLock lock(mutex_);
    if (std::vector<std::unique_ptr<Runner>>& idle = idle_[threads]; !idle.empty()) {
      runner = std::move(idle.back());
      idle.pop_back();
    }
  }
  if (runner == nullptr) {
    HF_ASSIGN_OR_RETURN(std::unique_ptr<Stream> stream, device_.CreateStream());
    HF_ASSIGN_OR_RETURN(std::unique_ptr<Event> event, device_.CreateEvent());
    runner = std::make_unique<Runner>(*this, std::move(stream), std::move(event));
  }
  const absl::Cleanup give_back = [&] {
    const MutexLock lock(mutex_);
    idle_[threads].push_back(std::move(runner));
  };
  return work(*runner);
}

absl::Status Executable::Run(std::span<const BufferView> arguments, std::span<const BufferView> results,
                             const RunOptions& options) {
  HF_RETURN_IF_ERROR(CheckBuffers(arguments, artifact_.parameters, "argument", artifact_));
  HF_RETURN_IF_ERROR(CheckBuffers(results, artifact_.results, "result", artifact_));
  if (reinterpret_cast<uintptr_t>(options.scratch) % options::kGpuBufferAlignment != 0) {
    return Invalid("the scratch does not start at a multiple of ", options::kGpuBufferAlignment);
  }
  return device_.Borrow(
      [&] { return WithRunner([&](Runner& runner) { return runner.Run(arguments, results, options); }); });
}

}  // namespace hlofarm::runtime
