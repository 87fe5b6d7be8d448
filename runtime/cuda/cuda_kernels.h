// Loads an artifact's kernels onto a GPU, and launches them.
#pragma once

#include <memory>
#include <vector>

#include "runtime/cuda/driver.h"
#include "runtime/device/device.h"

namespace hlofarm::runtime {

// The context must be current.
absl::StatusOr<std::unique_ptr<LoadedKernels>> LoadCudaKernels(const std::vector<artifact::Kernel>& kernels,
                                                               const CudaContext& context, int multiprocessors);

}  // namespace hlofarm::runtime
