// The attributes of a call that the model declares and the loading program serves.
#pragma once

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
CallHandler MakeOpaqueCallHandler(std::string name, options::DeviceKind device, OpaqueFunction function);

}  // namespace hlofarm::runtime
