// Convolutions with one output for each group, such as depthwise ones, and those with few features in all would leave
// most of a matmul's tile idle. They run as plain loops, with the vector lanes along the groups or the positions.
#pragma once

#include "backends/ir.h"

namespace hlofarm::backends {

// Whether the op is a convolution, or a gradient of one, between arrays with as few features as an image has colours.
bool HasFewFeatures(const Computation& computation, const Instruction& op);

// Whether all the computation's contractions are forward convolutions with one output for each group, and have many
// groups or few features.
bool HasOnlyChannelConvolutions(const Computation& computation);

// Whether each contraction is such a convolution or has few features, and the first has a sum for each of a GPU's
// threads.
bool ChannelLoopsFillGpu(const Computation& computation);

// Turns each convolution into a multiply of its windows and a reduction, which fuse into one loop nest. The long sums
// of a filter's gradient, which only a GPU has, are cut into stages.
Computation ChannelConvolutionsToReductions(const Computation& computation);

}  // namespace hlofarm::backends
