#pragma once

#include "runtime/device/device.h"

namespace hlofarm::runtime {

// Copies the kernels into executable memory and resolves their imports.
absl::StatusOr<std::unique_ptr<LoadedKernels>> LoadCpuKernels(const std::vector<artifact::Kernel>& kernels);

}  // namespace hlofarm::runtime
