// The basic types of the IR and of indexing, which nearly every line of a back end uses.
#pragma once

#include "compiler/indexing/index.h"
#include "compiler/ir/computation.h"

namespace hlofarm::backends {

using compiler::Computation;
using compiler::Coordinates;
using compiler::Index;
using compiler::IndexAlgebra;
using compiler::Instruction;
using compiler::Opcode;
using compiler::Value;
using compiler::Values;

}  // namespace hlofarm::backends
