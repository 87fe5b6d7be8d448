// Convolutions with one output for each group, such as depthwise ones and filters of one signal, would leave most
// of a matmul's tile idle. They run as plain loops, with the vector lanes along the groups or the positions.
#pragma once

#include "backends/ir.h"

namespace hlofarm::backends {

// With fewer results, a GPU's threads must share each sum, which these loops do not do.
inline constexpr int64_t kChannelResultsToFillGpu = 1 << 15;

// Whether all the computation's contractions are such convolutions, with many groups or with few features in all.
bool HasOnlyChannelConvolutions(const Computation& computation);

// Turns each of them into a multiply of its windows and a reduction, which fuse into one loop nest.
Computation ChannelConvolutionsToReductions(const Computation& computation);

}  // namespace hlofarm::backends
