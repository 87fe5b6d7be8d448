#include "backends/library_backend.h"

#include "backends/llvm/kernels.h"
#include "compiler/fusion/library_fusion.h"
#include "compiler/fusion/partition.h"

namespace hlofarm::backends {

absl::StatusOr<BuiltComputation> LibraryCallBackend::Compile(const CompileUnit& unit, const Config& config,
                                                             BuildContext& context) const {
  const options::Target& target = unit.target();
  return BuildCalls(FuseCalls(unit, config), target, [&](const Instruction& call) -> absl::StatusOr<BuiltComputation> {
    if (compiler::IsLibraryCall(call)) return BuiltComputation{.compiled = Lower(*call.bodies[0], target, config)};
    return BuildKernel(compiler::FlattenElementwise(*call.bodies[0]), target, DefaultKernelOptions(target), context);
  });
}

std::vector<artifact::ExternalCall> LibraryCallBackend::ListExternalCalls(const CompileUnit& unit,
                                                                          const Config& config) const {
  std::vector<artifact::ExternalCall> calls;
  for (const Instruction& call : FuseCalls(unit, config).instructions) {
    if (call.opcode != Opcode::kCall || !compiler::IsLibraryCall(call)) continue;
    for (artifact::ComputationStep& step : Lower(*call.bodies[0], unit.target(), config).steps) {
      calls.push_back(std::get<artifact::ExternalCall>(std::move(step)));
    }
  }
  return calls;
}

}  // namespace hlofarm::backends
