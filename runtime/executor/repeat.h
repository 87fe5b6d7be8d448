#pragma once

#include <cstdint>
#include <utility>

#include "runtime/device/device.h"

namespace hlofarm::runtime {

// Returns an action that runs `body` that many times. The host counts, so the cost of binding a loop or of capturing
// its body in a CUDA graph does not grow with its trips.
inline Action Repeated(Action body, int64_t trips) {
  return [body = std::move(body), trips] {
    for (int64_t trip = 0; trip < trips; ++trip) HF_RETURN_IF_ERROR(body());
    return absl::OkStatus();
  };
}

}  // namespace hlofarm::runtime
