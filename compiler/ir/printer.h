#pragma once

#include <string>

#include "compiler/ir/computation.h"

namespace hlofarm {

// HLO text that ReadModule turns back into an equal program.
std::string Print(const Module& module);
std::string Print(const Computation& computation);

// Such as ", dimensions={1}", or " 0.5" for a constant. Empty where the instruction has none.
std::string PrintAttributes(const Computation& computation, const Instruction& instruction);

}  // namespace hlofarm
