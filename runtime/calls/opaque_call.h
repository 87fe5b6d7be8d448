// The attributes of a call that the model declares and the loading program serves.
#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "runtime/calls/attributes.h"

namespace hlofarm::runtime {

// A back end makes the call with MakeExternalCall(attributes, name). Its buffers are the operands and then the results.
struct OpaqueCallAttributes {
  // A dense row-major array.
  struct Array {
    artifact::Place place;
    Shape shape;
    HF_FIELDS(Array, place, shape);
  };
  std::vector<Array> operands;
  std::vector<Array> results;
  std::string config;  // The model's own description of the call, unchanged.
  HF_FIELDS(OpaqueCallAttributes, operands, results, config);
};

// Does the work of one opaque call. On a GPU, it enqueues the work on `site.context.stream()`.
using OpaqueFunction = std::function<absl::Status(const OpaqueCallAttributes& call, const CallSite& site)>;

// Returns a handler that calls `function` each time that a run reaches the call, and never while binding.
inline CallHandler MakeOpaqueCallHandler(std::string name, options::DeviceKind device, OpaqueFunction function) {
  const auto inspect = [](const artifact::ExternalCall& call) -> absl::StatusOr<CallInfo> {
    HF_ASSIGN_OR_RETURN(const auto attributes, artifact::DecodeRecord<OpaqueCallAttributes>(call.attributes));
    CallBounds bounds(call.buffers.size());
    const auto use = [&](const OpaqueCallAttributes::Array& array) { return bounds.Use(array.place, array.shape); };
    if (!std::ranges::all_of(attributes.operands, use) || !std::ranges::all_of(attributes.results, use)) {
      return Invalid("its arrays are impossible");
    }
    return CallInfo{.buffer_bytes = bounds.bytes(), .name = call.handler};
  };
  auto bind = [function = std::move(function)](const artifact::ExternalCall& call,
                                               const CallSite& site) -> absl::StatusOr<Action> {
    HF_ASSIGN_OR_RETURN(auto attributes, artifact::DecodeRecord<OpaqueCallAttributes>(call.attributes));
    return [function, attributes = std::move(attributes), &context = site.context,
            buffers = std::vector(site.buffers.begin(), site.buffers.end())] {
      return function(attributes, {.context = context, .buffers = buffers});
    };
  };
  return {.name = std::move(name), .device = device, .inspect = inspect, .bind = std::move(bind)};
}

}  // namespace hlofarm::runtime
