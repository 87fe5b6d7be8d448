#pragma once

#include "compiler/ir/builder.h"

namespace hlofarm::compiler {

// Returns the forward convolution that computes a canonical gradient of an input. It adds that convolution's operands,
// which are the output's gradient with its stride's gaps, and the reversed filter.
Instruction InputGradientAsConvolution(Builder& builder, Instruction gradient);

}  // namespace hlofarm::compiler
