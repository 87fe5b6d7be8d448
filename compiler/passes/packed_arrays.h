// A program's 4-bit parameters and results hold two elements in a byte, as JAX's arrays do. Inside the program each
// element takes a byte, so they are unpacked as late as possible, which is mostly inside the kernels that read them.
#pragma once

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// Turns each 4-bit parameter and result into its bytes, and drops the donations that no longer fit. Returns whether
// there was any.
//   before:  w = s4[4,6] parameter(0)
//   after:   p = u8[12] parameter(0)   w = s4[4,6] reshape(s4[12,2] bitcast-convert(p))
bool PackInterface(Module& module);

// Moves the unpacking of bytes past slices and gathers of whole rows, and into the loops that only read the array.
//   before:  w = s4[4,6] reshape(bitcast-convert(p))   y = s4[1,6] dynamic-slice(w, i, 0)
//   after:   q = u8[1,3] dynamic-slice(reshape(p), i, 0)   y = s4[1,6] reshape(bitcast-convert(q))
Computation SinkUnpacking(const Computation& computation);

}  // namespace hlofarm::compiler
