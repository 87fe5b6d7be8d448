#include "runtime/executor/runner.h"

#include <algorithm>

#include "runtime/executor/binder.h"

namespace hlofarm {
namespace {

constexpr uintptr_t kPageBytes = 4096;

bool CallsXnnpack(const Routine& routine) {
  return std::ranges::any_of(routine.steps, [](const RoutineStep& step) {
    const auto* matmul = std::get_if<MatmulStep>(&step);
    return std::holds_alternative<MapStep>(step) || std::holds_alternative<SumStep>(step) ||
           (matmul != nullptr && matmul->call == MatmulCall::kXnnpack);
  });
}

}  // namespace

Runner::Runner(const Artifact& artifact, std::unique_ptr<Engine> engine)
    : artifact_(artifact),
      reads_past_ends_(std::ranges::any_of(artifact.routines, CallsXnnpack)),
      engine_(std::move(engine)),
      buffers_{std::vector<std::byte*>(artifact.parameters.size()), std::vector<std::byte*>(artifact.results.size())},
      stand_ins_(buffers_) {}

absl::StatusOr<std::unique_ptr<Runner>> Runner::Make(const Artifact& artifact, std::unique_ptr<Engine> engine,
                                                     std::vector<std::byte*> constants) {
  std::unique_ptr<Runner> runner(new Runner(artifact, std::move(engine)));
  runner->buffers_.constants = std::move(constants);
  if (artifact.takes_seed) {
    HF_ASSIGN_OR_RETURN(runner->buffers_.arguments.emplace_back(), runner->engine_->Allocate(sizeof(uint64_t)));
  }
  HF_ASSIGN_OR_RETURN(runner->run_, BindStepsLate(artifact, runner->buffers_, *runner->engine_));
  return runner;
}

bool Runner::IsUsable(const CallerBuffer& buffer, Type type) const {
  if (buffer.device != artifact_.device || buffer.bytes == 0) return false;
  const auto start = reinterpret_cast<uintptr_t>(buffer.data);
  if (artifact_.device == DeviceKind::kCuda) return start % kGpuBufferAlignment == 0;
  // The page after the buffer's last may not be mapped.
  const uintptr_t left_in_page = -(start + buffer.bytes) % kPageBytes;
  return start % ByteWidth(type) == 0 && (!reads_past_ends_ || left_in_page >= kBytesReadPastEnd);
}

absl::StatusOr<std::byte*> Runner::Place(const CallerBuffer& buffer, Type type, std::byte*& stand_in) {
  if (IsUsable(buffer, type)) return buffer.data;
  if (stand_in == nullptr) {
    HF_ASSIGN_OR_RETURN(stand_in, engine_->Allocate(buffer.bytes + kBytesReadPastEnd));
  }
  return stand_in;
}

absl::Status Runner::Copy(const CallerBuffer& from, const CallerBuffer& to) {
  if (from.data == to.data || from.bytes == 0) return absl::OkStatus();
  if (from.device == to.device) return engine_->BindCopy(from.data, to.data, from.bytes)();
  if (to.device == DeviceKind::kCpu) return engine_->Download(from.data, to.data, from.bytes);
  return engine_->Upload({reinterpret_cast<const char*>(from.data), static_cast<size_t>(from.bytes)}, to.data);
}

absl::Status Runner::Enqueue(std::span<const CallerBuffer> arguments, std::span<const CallerBuffer> results,
                             std::byte* scratch) {
  if (scratch == nullptr && stand_ins_.scratch == nullptr) {
    HF_ASSIGN_OR_RETURN(stand_ins_.scratch, engine_->Allocate(ScratchBytes(artifact_)));
  }
  buffers_.scratch = scratch != nullptr ? scratch : stand_ins_.scratch;
  std::fill_n(buffers_.arguments.begin(), arguments.size(), nullptr);
  for (size_t i = 0; i < results.size(); ++i) {
    HF_ASSIGN_OR_RETURN(buffers_.results[i], Place(results[i], artifact_.results[i].type, stand_ins_.results[i]));
    // The steps overwrite a donor, so it starts out in its result's place.
    if (const int donor = artifact_.donors[i]; donor >= 0) buffers_.arguments[donor] = buffers_.results[i];
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (buffers_.arguments[i] == nullptr) {
      HF_ASSIGN_OR_RETURN(buffers_.arguments[i],
                          Place(arguments[i], artifact_.parameters[i].type, stand_ins_.arguments[i]));
    }
    HF_RETURN_IF_ERROR(Copy(arguments[i], {buffers_.arguments[i], arguments[i].bytes, artifact_.device}));
  }
  HF_RETURN_IF_ERROR(run_());
  for (size_t i = 0; i < results.size(); ++i) {
    HF_RETURN_IF_ERROR(Copy({buffers_.results[i], results[i].bytes, artifact_.device}, results[i]));
  }
  return absl::OkStatus();
}

absl::Status Runner::Run(std::span<const CallerBuffer> arguments, std::span<const CallerBuffer> results,
                         const RunOptions& options) {
  HF_RETURN_IF_ERROR(engine_->Enter());
  if (options.stream) HF_RETURN_IF_ERROR(engine_->Follow(*options.stream));
  absl::Status status = Enqueue(arguments, results, options.scratch);
  // Also after a failure, since the steps before it may still be using the caller's memory.
  status.Update(options.stream ? engine_->Precede(*options.stream) : engine_->Wait());
  return status;
}

}  // namespace hlofarm
