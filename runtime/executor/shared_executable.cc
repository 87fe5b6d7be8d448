#include "runtime/executor/shared_executable.h"

#include "absl/cleanup/cleanup.h"
#include "runtime/borrowed_thread.h"
#include "runtime/calls/stale_tuning.h"
#include "runtime/cpu/fork.h"
#include "runtime/executor/executable.h"

namespace hlofarm {

absl::StatusOr<std::unique_ptr<SharedExecutable>> SharedExecutable::Load(Artifact artifact) {
  HF_RETURN_IF_ERROR(CheckArtifact(artifact));
  HF_ASSIGN_OR_RETURN(std::optional<std::string> warning, DropStaleTuning(artifact));
  if (artifact.device == DeviceKind::kCuda) {
    if (const absl::Status gpu = LocalGpuCapability().status(); !gpu.ok()) {
      return absl::FailedPreconditionError(
          Cat("the artifact is for ", artifact.target, ", and no GPU can be used here: ", gpu.message()));
    }
  }
  std::unique_ptr<SharedExecutable> loaded(new SharedExecutable(std::move(artifact)));
  loaded->warning_ = std::move(warning);
  HF_RETURN_IF_ERROR(CallOnBorrowedThread(loaded->artifact_.device, [&] { return loaded->Start(); }));
  return loaded;
}

absl::Status SharedExecutable::Start() {
  HF_ASSIGN_OR_RETURN(auto engine, MakeEngine(artifact_));
  HF_RETURN_IF_ERROR(engine->Enter());
  HF_ASSIGN_OR_RETURN(constants_, UploadConstants(artifact_, *engine));
  artifact_.constants = {};
  HF_ASSIGN_OR_RETURN(auto runner, Runner::Make(artifact_, std::move(engine), constants_));
  HF_ASSIGN_OR_RETURN(const int threads, ThreadsOfRun());
  idle_[threads].push_back(runners_.emplace_back(std::move(runner)).get());
  return absl::OkStatus();
}

SharedExecutable::~SharedExecutable() {
  std::optional<ForkBlocker> blocker;
  if (artifact_.device == DeviceKind::kCpu) blocker.emplace();
  const BorrowedThread thread(artifact_.device);
  // The first goes last: the others may still be reading the constants.
  while (!runners_.empty()) runners_.pop_back();
}

absl::StatusOr<int> SharedExecutable::ThreadsOfRun() const {
  if (artifact_.device != DeviceKind::kCpu) return 0;
  HF_RETURN_IF_ERROR(EnterPool());
  return PoolThreads();
}

absl::Status SharedExecutable::Check(std::span<const CallerBuffer> buffers, const std::vector<Shape>& shapes,
                                     std::string_view noun) const {
  if (buffers.size() != shapes.size()) {
    return Invalid("the model has ", shapes.size(), " ", noun, shapes.size() == 1 ? "" : "s", ", and was given ",
                   buffers.size());
  }
  for (size_t i = 0; i < buffers.size(); ++i) {
    const auto& [data, bytes, device] = buffers[i];
    if (bytes != shapes[i].Bytes()) {
      return Invalid(noun, " ", i, " has ", bytes, " bytes, and the model's ", shapes[i].ToString(), " has ",
                     shapes[i].Bytes());
    }
    if (data == nullptr && bytes > 0) return Invalid(noun, " ", i, " has no address");
    if (device == DeviceKind::kCuda && artifact_.device == DeviceKind::kCpu) {
      return Invalid(noun, " ", i, " is on a GPU, and the artifact is for ", artifact_.target);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Runner*> SharedExecutable::TakeRunner(int threads) {
  std::unique_lock lock(mutex_);
  if (std::vector<Runner*>& idle = idle_[threads]; !idle.empty()) {
    Runner* runner = idle.back();
    idle.pop_back();
    return runner;
  }
  lock.unlock();
  HF_ASSIGN_OR_RETURN(auto engine, MakeEngine(artifact_));
  HF_RETURN_IF_ERROR(engine->Enter());
  HF_ASSIGN_OR_RETURN(auto runner, Runner::Make(artifact_, std::move(engine), constants_));
  lock.lock();
  return runners_.emplace_back(std::move(runner)).get();
}

absl::Status SharedExecutable::Run(std::span<const CallerBuffer> arguments, std::span<const CallerBuffer> results,
                                   const RunOptions& options) {
  HF_RETURN_IF_ERROR(Check(arguments, artifact_.parameters, "argument"));
  HF_RETURN_IF_ERROR(Check(results, artifact_.results, "result"));
  if (reinterpret_cast<uintptr_t>(options.scratch) % kGpuBufferAlignment != 0) {
    return Invalid("the scratch does not start at a multiple of ", kGpuBufferAlignment);
  }
  return CallOnBorrowedThread(artifact_.device, [&] {
    HF_ASSIGN_OR_RETURN(const int threads, ThreadsOfRun());
    HF_ASSIGN_OR_RETURN(Runner* const runner, TakeRunner(threads));
    const absl::Cleanup give_back = [&] {
      const std::scoped_lock lock(mutex_);
      idle_[threads].push_back(runner);
    };
    return runner->Run(arguments, results, options);
  });
}

}  // namespace hlofarm
