#include "runtime/executor/step_binder.h"

#include "runtime/calls/handler_table.h"

namespace hlofarm::runtime {

absl::StatusOr<Action> StepBinder::Bind(const artifact::ComputationStep& step, std::span<std::byte* const> buffers) {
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

}  // namespace hlofarm::runtime
