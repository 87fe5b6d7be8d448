// Compares two large results on the GPU, because downloading them would take many times as long as timing them. The
// kernel is written in PTX, so that it shares no code with a back end.
#pragma once

#include <optional>

#include "artifact/artifact.h"

namespace hlofarm::autotune {

// Returns nothing for a result that is better compared on the host. The kernel's arguments are the two results, a
// UsualDifference as two f32, and one zeroed f32 for each whole block. It sets that to the largest excess in the block,
// which it computes as the checker does.
std::optional<artifact::GpuKernel> ComparisonKernelFor(const Shape& result);

}  // namespace hlofarm::autotune
