#pragma once

#include "runtime/cuda/context.h"
#include "runtime/device/stream.h"

namespace hlofarm::runtime {

// Both need the context to be current.
absl::StatusOr<std::unique_ptr<Stream>> CreateCudaStream(Device& device, const CudaContext& context);
absl::StatusOr<std::unique_ptr<Event>> CreateCudaEvent(const CudaContext& context);

}  // namespace hlofarm::runtime
