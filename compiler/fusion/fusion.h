#pragma once

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// Groups an optimised computation, and its control-flow bodies, into calls. The body of each call is one of:
//  - a kernel: element-wise ops, data movement and reductions that run as one loop nest (see kernel_shape.h);
//  - a dot, with the views around it that strides can express (see matrix_views.h);
//  - a convolution;
//  - an opaque call, with one parameter for each of its operands.
// Parameters, constants, get-results and control flow stay outside. A counted loop gets its trip count as an IndexAttr,
// and an empty condition. No reshape stays outside, so an operand has the bytes of its parameter but may have other
// dimensions. A call that is already there, such as a library's fusion, stays as it is.
Computation Fuse(const Computation& computation);

// Returns the body's first dot or convolution, or null.
const Instruction* FindContraction(const Computation& body);
// Returns the body's opaque call, or null. A fused body that has one computes nothing else.
const Instruction* FindOpaqueCall(const Computation& body);

}  // namespace hlofarm::compiler
