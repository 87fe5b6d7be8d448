// Generates the one kernel of a small loop (see compiler/fusion/loops/fused_loop.h).
#pragma once

#include "backends/llvm/llvm_backend.h"
#include "compiler/fusion/loops/loop_program.h"

namespace hlofarm::backends {

absl::StatusOr<BuiltComputation> BuildFusedLoop(const Computation& loop, const options::Target& target,
                                                BuildContext& context);

// The kernel's arguments are the operands, the results and the scratch. On a CPU, a tile is a work item. On a GPU, it
// is a block.
absl::StatusOr<artifact::CpuKernel> CompileCpuLoop(const compiler::LoopProgram& program, const options::Target& target);
absl::StatusOr<artifact::GpuKernel> CompileGpuLoop(const compiler::LoopProgram& program, const options::Target& target);

}  // namespace hlofarm::backends
