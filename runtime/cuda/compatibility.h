// Checks whether an artifact's code fits a GPU. This needs neither CUDA nor a GPU.
#pragma once

#include "artifact/artifact.h"

namespace hlofarm::runtime {

// Refuses, by name, an artifact whose target or any of whose kernels does not fit a GPU of this compute capability, on
// which a block may have `max_shared_bytes`.
absl::Status CheckFitsGpu(const artifact::Artifact& artifact, int capability, int64_t max_shared_bytes);

}  // namespace hlofarm::runtime
