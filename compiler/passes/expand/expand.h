// Passes that reduce the op set to what the back ends handle.
#pragma once

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// Rewrites every op with the trait kComposite, in bodies too, in terms of the others. Complex values remain,
// with the ops real, imag and complex. Expects no calls and makes none.
Computation ExpandComposites(const Computation& computation);

// Rewrites every complex value, in bodies too, as two real ones. A complex parameter or result of this computation
// itself keeps its bytes: c64[dims...] becomes f32[dims..., 2]. Expects ExpandComposites to have run.
Computation SplitComplex(const Computation& computation);

}  // namespace hlofarm::compiler
