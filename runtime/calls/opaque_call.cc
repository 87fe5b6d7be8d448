#include "runtime/calls/opaque_call.h"

#include <algorithm>

namespace hlofarm::runtime {
namespace {

absl::StatusOr<CallInfo> InspectOpaqueCall(const artifact::ExternalCall& call) {
  HF_ASSIGN_OR_RETURN(const auto attributes, artifact::DecodeRecord<OpaqueCallAttributes>(call.attributes));
  CallBounds bounds(call.buffers.size());
  const auto use = [&](const OpaqueCallAttributes::Array& array) { return bounds.Use(array.place, array.shape); };
  if (!std::ranges::all_of(attributes.operands, use) || !std::ranges::all_of(attributes.results, use)) {
    return Invalid("its arrays are impossible");
  }
  return CallInfo{.buffer_bytes = bounds.bytes(), .name = call.handler};
}

}  // namespace

CallHandler MakeOpaqueCallHandler(std::string name, options::DeviceKind device, OpaqueFunction function) {
  auto bind = [function = std::move(function)](const artifact::ExternalCall& call,
                                               const CallSite& site) -> absl::StatusOr<Action> {
    HF_ASSIGN_OR_RETURN(auto attributes, artifact::DecodeRecord<OpaqueCallAttributes>(call.attributes));
    return [function, attributes = std::move(attributes), &context = site.context,
            buffers = std::vector(site.buffers.begin(), site.buffers.end())] {
      return function(attributes, {.context = context, .buffers = buffers});
    };
  };
  return {.name = std::move(name), .device = device, .inspect = InspectOpaqueCall, .bind = std::move(bind)};
}

}  // namespace hlofarm::runtime
