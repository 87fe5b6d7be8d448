#pragma once

#include <span>
#include <vector>

#include "compiler/buffers/link.h"

namespace hlofarm::compiler {

// Orders a computation's calls and control flow. It keeps the program's own order, except that a call which frees
// memory runs as early as it can, and one that would overwrite a value waits for that value's readers. Instructions
// with effects always keep their order among themselves.
// `replaces[i]` is the parameter whose buffer result i should end up in, or kNoValue.
std::vector<Value> Schedule(const Computation& computation, std::span<const Callee> callees,
                            std::span<const Value> replaces);

}  // namespace hlofarm::compiler
