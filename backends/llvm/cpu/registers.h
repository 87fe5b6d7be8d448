// What the kernels that keep a tile in vector registers share.
#pragma once

#include "backends/llvm/code_builder.h"
#include "backends/llvm/cpu/architecture.h"

namespace hlofarm::backends {

// Goes before and after the loop over a tile's terms. Without it, LLVM keeps the constants of the code around that loop
// in registers throughout, and spills the sums instead.
void FreeVectorRegisters(CodeBuilder& code, const CpuTraits& cpu);

// These two take as many vectors as each has lanes.
LanesList TransposeSquare(CodeBuilder& code, LanesList lines);
// Returns a vector whose lane i is the sum of the floats in line i.
Lanes SumEachLine(CodeBuilder& code, LanesList lines);

}  // namespace hlofarm::backends
