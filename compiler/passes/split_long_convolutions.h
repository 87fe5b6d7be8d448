// A library adds all the terms of a convolution's element in one running sum, which loses accuracy if they are many.
#pragma once

#include <functional>

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// Whether a canonical convolution or input's gradient has at most kMaxRunningSum terms, or can be cut to that.
bool HasShortSumsOnceSplit(const Computation& computation, const Instruction& convolution);

// Cuts each convolution for which `applies` is true along the features that it sums over.
//   before:  y = convolution(x, w)
//   after:   y = convolution(x[..., :96], w[..., :96, :]) + convolution(x[..., 96:], w[..., 96:, :])
Computation SplitLongConvolutions(const Computation& computation,
                                  const std::function<bool(const Instruction&)>& applies);

}  // namespace hlofarm::compiler
