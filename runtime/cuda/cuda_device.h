#pragma once

#include "runtime/device/device.h"

namespace hlofarm::runtime {

// Returns a GPU, or why it cannot be used. This header needs none of CUDA's.
absl::StatusOr<Device*> GetCudaDevice(int ordinal);

}  // namespace hlofarm::runtime
