// Compares two large results on the GPU, where fetching them would take many times as long as timing them. The kernel
// is written out as PTX, so that it shares no code with a back end.
#pragma once

#include <optional>

#include "artifact/artifact.h"

namespace hlofarm {

// Empty for a result that is better compared on the host. The arguments are the two results, an absolute and a relative
// tolerance as f32, and an f32 for each whole block, zero at first. That becomes the largest excess in the block, as
// the judge reckons it.
std::optional<GpuKernel> StrayKernelFor(const Shape& result);

}  // namespace hlofarm
