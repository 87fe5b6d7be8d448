// Turns a struct of attributes into an external call, and makes the handler for such calls.
//
// The struct has HF_FIELDS and a `static constexpr char kHandler[]`. Artifacts store it by artifact/record.h, so a new
// field must come last. It names its buffers with members of type Place or std::optional<Place>, at any depth. A back
// end fills these with places of the computation, and a handler sees them as places in the call's own buffers.
#pragma once

#include <ranges>
#include <utility>

#include "artifact/record.h"
#include "runtime/calls/handler.h"

namespace hlofarm::runtime {

// Records how far a call reaches into its buffers. Each method returns false if its arguments are impossible.
class CallBounds {
 public:
  explicit CallBounds(size_t buffers) : bytes_(buffers) {}

  bool Use(const artifact::Place& place, int64_t bytes);
  // Records a dense array.
  bool Use(const artifact::Place& place, const Shape& shape);
  // Records an array whose strides count elements.
  bool Use(const artifact::Place& place, const Shape& shape, const Dims& strides);

  const std::vector<int64_t>& bytes() const { return bytes_; }

 private:
  std::vector<int64_t> bytes_;
};

// Appends each place in `value` to `buffers`, and makes it refer to that entry.
template <typename T>
void MovePlacesToBuffers(T& value, std::vector<artifact::Place>& buffers) {
  if constexpr (std::is_same_v<T, artifact::Place>) {
    buffers.push_back(std::exchange(value, artifact::Place{.buffer = static_cast<int>(buffers.size())}));
  } else if constexpr (requires { value.Fields(); }) {
    std::apply([&](auto&... fields) { (MovePlacesToBuffers(fields, buffers), ...); }, value.Fields());
  } else if constexpr (requires { value.has_value(); }) {
    if (value) MovePlacesToBuffers(*value, buffers);
  } else if constexpr (std::ranges::range<T>) {
    for (auto& element : value) MovePlacesToBuffers(element, buffers);
  }
}

// The call's buffers are the struct's places, in the order of its fields.
template <typename Attributes>
artifact::ExternalCall MakeExternalCall(Attributes attributes, std::string handler = Attributes::kHandler) {
  artifact::ExternalCall call{.handler = std::move(handler)};
  MovePlacesToBuffers(attributes, call.buffers);
  call.attributes = artifact::EncodeRecord(attributes);
  return call;
}

// Returns the attributes of a step that calls this struct's handler, and nothing for any other step.
template <typename Attributes>
std::optional<Attributes> AttributesOf(const artifact::ComputationStep& step) {
  const auto* call = std::get_if<artifact::ExternalCall>(&step);
  if (call == nullptr || call->handler != Attributes::kHandler) return std::nullopt;
  absl::StatusOr<Attributes> attributes = artifact::DecodeRecord<Attributes>(call->attributes);
  return attributes.ok() ? std::optional(*std::move(attributes)) : std::nullopt;
}

// Returns `handler` with its `inspect` and `bind` filled in. The struct must have these two methods:
//
//   // Returns nothing if the call is malformed. It must tell `bounds` of every place that Bind uses.
//   std::optional<CallInfo> Inspect(CallBounds& bounds) const;
//   absl::StatusOr<Action> Bind(const ExternalCall& call, const CallSite& site) const;
template <typename Attributes>
CallHandler MakeHandler(CallHandler handler) {
  if constexpr (requires { Attributes::kHandler; }) handler.name = Attributes::kHandler;
  handler.inspect = [](const artifact::ExternalCall& call) -> absl::StatusOr<CallInfo> {
    HF_ASSIGN_OR_RETURN(const Attributes attributes, artifact::DecodeRecord<Attributes>(call.attributes));
    CallBounds bounds(call.buffers.size());
    std::optional<CallInfo> info = attributes.Inspect(bounds);
    if (!info) return Invalid("its attributes are impossible");
    info->buffer_bytes = bounds.bytes();
    return *std::move(info);
  };
  handler.bind = [](const artifact::ExternalCall& call, const CallSite& site) -> absl::StatusOr<Action> {
    HF_ASSIGN_OR_RETURN(const Attributes attributes, artifact::DecodeRecord<Attributes>(call.attributes));
    return attributes.Bind(call, site);
  };
  return handler;
}

}  // namespace hlofarm::runtime
