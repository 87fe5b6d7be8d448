// Matches cuBLASLt's fusions: a dot, then optionally a bias for each column, then optionally ReLU or GELU.
#pragma once

#include "backends/library_calls.h"
#include "compiler/fusion/library_fusion.h"

namespace hlofarm::backends {

// Finds the fusions by pattern, since an activation is several ops that must be taken whole or not at all.
std::vector<compiler::LibraryFusion> FindEpilogues(const Computation& computation);

// Returns the epilogue in the body of a library call. It is empty for a bare dot.
std::vector<runtime::EpilogueOp> EpilogueOf(const Computation& body);

}  // namespace hlofarm::backends
