#pragma once

#include <string>

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// Returns HLO text that ReadModule turns back into an equal program. Keys in lock files are digests of this text,
// so it must not change for existing ops.
std::string Print(const Module& module);
std::string Print(const Computation& computation);

// Appends the inside of HLO's constant(...), exact to the bit.
void AppendLiteral(std::string& text, const Tensor& tensor);

// Returns text such as ", dimensions={1}", or " 0.5" for a constant. It is empty if the instruction has no attributes.
std::string PrintAttributes(const Computation& computation, const Instruction& instruction);

}  // namespace hlofarm::compiler
