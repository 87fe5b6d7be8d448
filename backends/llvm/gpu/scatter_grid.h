// Emits the thread grid of a kernel whose scatter is atomic.
#pragma once

#include "backends/llvm/gpu/threads.h"
#include "backends/llvm/iteration_space.h"

namespace hlofarm::backends {

// Returns the most lanes that a thread may have. They share the loads of their window's index.
int64_t MaxAtomicLanes(const Computation& body, int sm);

// `addresses` are those of the operands, then of the results.
Launch EmitScatterGrid(CodeBuilder& code, const Computation& body, const IterationSpace& space,
                       std::span<llvm::Value* const> addresses, int64_t block_threads);

}  // namespace hlofarm::backends
