#include "runtime/executor/executable.h"

#include "absl/cleanup/cleanup.h"
#include "runtime/calls/handler_table.h"
#include "runtime/calls/stale_tuning.h"
#include "runtime/executor/runner.h"

namespace hlofarm::runtime {
namespace {

absl::StatusOr<Device*> DefaultDeviceFor(const options::Target& target) {
  absl::StatusOr<Device*> device = Device::Get(target.device());
  if (device.ok()) return device;
  return absl::FailedPreconditionError(
      Cat("the artifact is for ", target.ShortName(), ", and no GPU can be used here: ", device.status().message()));
}

}  // namespace

Executable::Executable(artifact::Artifact artifact, Device& device, std::vector<CallHandler> handlers)
    : artifact_(std::move(artifact)), device_(device), handlers_(std::move(handlers)) {}

absl::StatusOr<std::unique_ptr<Executable>> Executable::Load(artifact::Artifact artifact, LoadOptions options) {
  HF_RETURN_IF_ERROR(CheckArtifactAndCalls(artifact, options.handlers));
  if (options.device == nullptr) {
    HF_ASSIGN_OR_RETURN(options.device, DefaultDeviceFor(artifact.target));
  }
  Device& device = *options.device;
  HF_RETURN_IF_ERROR(device.CheckCanRun(artifact));
  std::unique_ptr<Executable> loaded(new Executable(std::move(artifact), device, std::move(options.handlers)));
  HF_RETURN_IF_ERROR(device.Borrow([&] { return loaded->LoadOnDevice(); }));
  return loaded;
}

absl::Status Executable::LoadOnDevice() {
  warning_ = DropStaleTuning(artifact_, GpuHost::For(artifact_.computations, device_.sm()));
  HF_ASSIGN_OR_RETURN(kernels_, device_.LoadKernels(artifact_.kernels));
  HF_RETURN_IF_ERROR(UploadConstants());
  // The first runner is created here, so that the first run need not do it.
  return WithRunner([](Runner& /*runner*/) { return absl::OkStatus(); });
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

absl::Status Executable::CheckBuffers(std::span<const BufferView> buffers, const std::vector<Shape>& shapes,
                                      std::string_view noun) const {
  if (buffers.size() != shapes.size()) {
    return Invalid("the model has ", shapes.size(), " ", noun, shapes.size() == 1 ? "" : "s", ", and was given ",
                   buffers.size());
  }
  for (size_t i = 0; i < buffers.size(); ++i) {
    const BufferView& buffer = buffers[i];
    if (buffer.bytes != shapes[i].Bytes()) {
      return Invalid(noun, " ", i, " has ", buffer.bytes, " bytes, and the model's ", shapes[i].ToString(), " has ",
                     shapes[i].Bytes());
    }
    if (buffer.data == nullptr && buffer.bytes > 0) return Invalid(noun, " ", i, " has no address");
    if (buffer.device == options::DeviceKind::kCuda && !artifact_.target.is_gpu()) {
      return Invalid(noun, " ", i, " is on a GPU, and the artifact is for ", artifact_.target.ShortName());
    }
  }
  return absl::OkStatus();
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
    const Runner::Program program{
        .artifact = artifact_, .kernels = *kernels_, .constants = constants_, .handlers = handlers_};
    HF_ASSIGN_OR_RETURN(runner, Runner::Create(program, device_));
  }
  const absl::Cleanup give_back = [&] {
    const MutexLock lock(mutex_);
    idle_[threads].push_back(std::move(runner));
  };
  return work(*runner);
}

absl::Status Executable::Run(std::span<const BufferView> arguments, std::span<const BufferView> results,
                             const RunOptions& options) {
  HF_RETURN_IF_ERROR(CheckBuffers(arguments, artifact_.parameters, "argument"));
  HF_RETURN_IF_ERROR(CheckBuffers(results, artifact_.results, "result"));
  if (reinterpret_cast<uintptr_t>(options.scratch) % options::kGpuBufferAlignment != 0) {
    return Invalid("the scratch does not start at a multiple of ", options::kGpuBufferAlignment);
  }
  return device_.Borrow(
      [&] { return WithRunner([&](Runner& runner) { return runner.Run(arguments, results, options); }); });
}

}  // namespace hlofarm::runtime
