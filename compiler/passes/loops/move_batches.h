#pragma once

#include "compiler/passes/passes.h"

namespace hlofarm::compiler {

// Makes the batch the last dimension of the arrays in a loop over many tiny states, as `vmap` writes it. A CPU's lanes
// then run across the batch, where they would otherwise gather their elements one by one.
//   before:  while(f32[1000,3] x) { y = f32[1000,1] slice(x) ... }
//   after:   transpose(while(f32[3,1000] transpose(x)) { y = f32[1,1000] slice(x) ... })
// An op that needs the old order, such as a dot, gets it by a transpose. A loop stays as it is unless most of its
// gathering goes away, and so does every loop on a GPU.
Computation MoveBatchesLast(const Computation& computation, const PassOptions& options);

}  // namespace hlofarm::compiler
