// Decides which calls of a fused program are compiled together with a dot or a convolution.
#pragma once

#include "compiler/ir/computation.h"
#include "options/target.h"

namespace hlofarm::compiler {

// Merges each dot or convolution with the kernels that feed only it and with the kernel that alone reads it. On a GPU,
// a dot of 16-bit floats also merges with an element-wise kernel that is the first of several readers, and is then a
// further result.
Computation MergeAroundContractions(const Computation& fused, options::DeviceKind device);

}  // namespace hlofarm::compiler
