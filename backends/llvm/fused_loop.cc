#include "backends/llvm/fused_loop.h"

namespace hlofarm::backends {

absl::StatusOr<BuiltComputation> BuildFusedLoop(const Computation& loop, const options::Target& target,
                                                BuildContext& context) {
  const compiler::LoopProgram program = compiler::PlanFusedLoop(loop, target.device());
  const auto compile = [&]() -> absl::StatusOr<artifact::Kernel> {
    if (target.is_gpu()) return CompileGpuLoop(program, target);
    return CompileCpuLoop(program, target);
  };
  HF_ASSIGN_OR_RETURN(artifact::Kernel kernel,
                      context.FindOrCompile(LlvmBackend().name(), target, Encode(loop), compile));
  BuiltComputation built{.compiled = {.scratch_bytes = program.tiles.count() * program.scratch_bytes},
                         .overwrites = {.in_place = program.in_place}};
  AddLaunch(std::move(kernel), program.arguments + 1, built);
  return built;
}

}  // namespace hlofarm::backends
