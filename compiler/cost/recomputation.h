// The part of the cost model that fusion asks. It has the same rates as the estimates of cost_model.h.
#pragma once

#include "compiler/ir/opcode.h"
#include "options/target.h"

namespace hlofarm::compiler {

// Returns the operations that one element of an op's result takes, not counting the loop of a reduction.
double OperationsOf(Opcode opcode);

// Whether each of several readers should compute an element itself, rather than one store it for the others to load.
bool IsCheaperToRecompute(double operations, int element_bytes, int readers, options::DeviceKind device);

}  // namespace hlofarm::compiler
