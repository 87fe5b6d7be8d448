#pragma once

#include <span>
#include <vector>

#include "runtime/calls/handler.h"
#include "runtime/calls/handler_table.h"
#include "runtime/device/device.h"

namespace hlofarm::runtime {

// Binds the steps of compiled computations to one stream. Executable runs on it, and so does the tuner, which places
// buffers and repeats steps in ways of its own. It owns the libraries' plans, so it must outlive its actions, and
// destroying it waits for the stream. Not thread-safe.
class StepBinder {
 public:
  // The arguments must outlive it. `handlers` serve external calls in addition to the built-in ones.
  StepBinder(const LoadedKernels& kernels, Stream& stream, std::span<const CallHandler> handlers = {})
      : kernels_(kernels), stream_(stream), handlers_(handlers), context_(stream) {}
  StepBinder(const StepBinder&) = delete;
  StepBinder& operator=(const StepBinder&) = delete;
  ~StepBinder() { stream_.Wait().IgnoreError(); }

  Stream& stream() const { return stream_; }

  // `buffers` has the addresses of the computation's operands, results and scratch. The step's artifact must have
  // passed CheckArtifactAndCalls. Binding may overwrite the step's output.
  absl::StatusOr<Action> Bind(const artifact::ComputationStep& step, std::span<std::byte* const> buffers) {
    const auto at = [&](const artifact::Place& place) { return buffers[place.buffer] + place.offset; };
    if (const auto* launch = std::get_if<artifact::LaunchStep>(&step)) {
      std::vector<void*> arguments;
      for (const artifact::Place& place : launch->arguments) arguments.push_back(at(place));
      return kernels_.BindLaunch(launch->kernel, std::move(arguments), stream_);
    }
    if (const auto* copy = std::get_if<artifact::CopyBytesStep>(&step)) {
      return [&stream = stream_, from = at(copy->from), to = at(copy->to), bytes = copy->bytes] {
        return stream.Copy(from, to, bytes);
      };
    }
    const auto& call = std::get<artifact::ExternalCall>(step);
    HF_ASSIGN_OR_RETURN(const CallHandler* const handler, FindHandler(call, stream_.device().kind(), handlers_));
    std::vector<std::byte*> addresses;
    for (const artifact::Place& place : call.buffers) addresses.push_back(at(place));
    artifact::Algorithm* const chosen =
        record_ != nullptr && handler->library_version ? &record_->emplace_back() : nullptr;
    return handler->bind(call, {.context = context_, .buffers = addresses, .chosen = chosen});
  }

  // Until this is called with null, binding a call whose library has algorithms appends the one that it takes.
  void RecordAlgorithms(std::vector<artifact::Algorithm>* record) { record_ = record; }

 private:
  const LoadedKernels& kernels_;
  Stream& stream_;
  const std::span<const CallHandler> handlers_;
  CallContext context_;
  std::vector<artifact::Algorithm>* record_ = nullptr;
};

}  // namespace hlofarm::runtime
