#include "runtime/executor/host_call.h"

#include "runtime/executor/copy_array.h"

namespace hlofarm::runtime {
namespace {

absl::Status CheckArguments(std::span<const Tensor> arguments, const std::vector<Shape>& parameters) {
  if (arguments.size() != parameters.size()) {
    return Invalid("the model takes ", parameters.size(), " arguments, and was given ", arguments.size());
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].shape() != parameters[i]) {
      return Invalid("argument ", i, " is ", arguments[i].shape().ToString(), ", and the model takes ",
                     parameters[i].ToString());
    }
  }
  return absl::OkStatus();
}

std::vector<BufferView> ViewsOf(std::span<const Tensor> tensors) {
  std::vector<BufferView> views;
  for (const Tensor& tensor : tensors) views.push_back({const_cast<std::byte*>(tensor.data()), tensor.shape().Bytes()});
  return views;
}

}  // namespace

absl::StatusOr<std::vector<Tensor>> CallOnHost(Executable& executable, std::span<const Tensor> arguments) {
  const artifact::Artifact& artifact = executable.artifact();
  HF_RETURN_IF_ERROR(CheckArguments(arguments, artifact.parameters));
  std::vector<Tensor> results(artifact.results.begin(), artifact.results.end());
  HF_RETURN_IF_ERROR(executable.Run(ViewsOf(arguments), ViewsOf(results)));
  return results;
}

absl::StatusOr<std::unique_ptr<ResidentCall>> ResidentCall::Create(Executable& executable) {
  std::unique_ptr<ResidentCall> call(new ResidentCall(executable));
  HF_RETURN_IF_ERROR(executable.device().Borrow([&] { return call->Allocate(); }));
  return call;
}

absl::Status ResidentCall::Allocate() {
  Device& device = executable_.device();
  const artifact::Artifact& artifact = executable_.artifact();
  const int64_t alignment = artifact.target.alignment();
  const int64_t count = std::ssize(artifact.parameters) + std::ssize(artifact.results) + 1;
  HF_ASSIGN_OR_RETURN(stream_, device.CreateStream());
  HF_ASSIGN_OR_RETURN(memory_, device.Allocate(artifact.PeakBytes() + count * alignment));
  std::byte* next = memory_.data() + RoundUp(artifact.scratch_bytes, alignment);
  const auto take = [&](const Shape& shape) {
    return BufferView{.data = std::exchange(next, next + RoundUp(artifact.BytesOf(shape), alignment)),
                      .bytes = artifact.BytesOf(shape),
                      .device = device.kind(),
                      .is_padded = true};
  };
  for (const Shape& shape : artifact.parameters) arguments_.push_back(take(shape));
  for (size_t i = 0; i < artifact.results.size(); ++i) {
    const int donor = artifact.donors[i];
    results_.push_back(donor < 0 ? take(artifact.results[i]) : arguments_[donor]);
  }
  return absl::OkStatus();
}

absl::Status ResidentCall::SetArguments(std::span<const Tensor> arguments) {
  HF_RETURN_IF_ERROR(CheckArguments(arguments, executable_.artifact().parameters));
  has_results_ = false;
  return executable_.device().Borrow([&] {
    const std::vector<BufferView> views = ViewsOf(arguments);
    for (size_t i = 0; i < views.size(); ++i) HF_RETURN_IF_ERROR(CopyArray(views[i], arguments_[i], *stream_));
    has_arguments_ = true;
    return absl::OkStatus();
  });
}

absl::Status ResidentCall::Run(StepTimes* times) {
  if (!has_arguments_ && !arguments_.empty()) {
    return absl::FailedPreconditionError("the arguments are not set, or the last run overwrote the donated ones");
  }
  has_arguments_ = !executable_.artifact().Donates();
  absl::Status status =
      executable_.Run(arguments_, results_, {.scratch = memory_.data(), .will_repeat = true, .times = times});
  has_results_ = status.ok();
  return status;
}

absl::StatusOr<std::vector<Tensor>> ResidentCall::Results() {
  if (!has_results_) return absl::FailedPreconditionError("no run has finished since the arguments were set");
  const std::vector<Shape>& shapes = executable_.artifact().results;
  std::vector<Tensor> results(shapes.begin(), shapes.end());
  HF_RETURN_IF_ERROR(executable_.device().Borrow([&] {
    const std::vector<BufferView> views = ViewsOf(results);
    for (size_t i = 0; i < views.size(); ++i) HF_RETURN_IF_ERROR(CopyArray(results_[i], views[i], *stream_));
    return absl::OkStatus();
  }));
  return results;
}

}  // namespace hlofarm::runtime
