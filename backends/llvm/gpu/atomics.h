// Applies the updates of a scatter from many GPU threads at once.
#pragma once

#include "backends/llvm/code_builder.h"

namespace hlofarm::backends {

// Replaces each lane's element by the scalar `body` of it and `update`. Only a sum of f32 may have neighbouring lanes.
// There must then be 2 or 4, at an aligned run in global memory, on sm_90 or later.
void UpdateAtomically(CodeBuilder& code, const Computation& body, const KernelBuffer& target, const Index& index,
                      Element update);

// Emits `critical` so that no two threads with the same index run it at once, and each sees the stores of the last.
void WithLock(CodeBuilder& code, const Index& index, const std::function<void()>& critical);

}  // namespace hlofarm::backends
