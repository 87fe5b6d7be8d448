#include "backends/library_backend.h"

#include "backends/llvm/kernels.h"
#include "compiler/fusion/library_fusion.h"
#include "compiler/fusion/partition.h"

namespace hlofarm {

absl::StatusOr<BuiltComputation> LibraryCallBackend::Compile(const CompileUnit& unit, const Config& config,
                                                             BuildContext& context) const {
  const Target& target = unit.target();
  return BuildCalls(FuseCalls(unit, config), target, [&](const Instruction& call) -> absl::StatusOr<BuiltComputation> {
    if (IsLibraryCall(call)) return BuiltComputation{.compiled = Lower(*call.bodies[0], target, config)};
    return BuildKernel(FlattenElementwise(*call.bodies[0]), target, DefaultKernelOptions(target), context);
  });
}

std::vector<ExternalCall> LibraryCallBackend::ListExternalCalls(const CompileUnit& unit, const Config& config) const {
  std::vector<ExternalCall> calls;
  for (const Instruction& call : FuseCalls(unit, config).instructions) {
    if (call.opcode != Opcode::kCall || !IsLibraryCall(call)) continue;
    for (ComputationStep& step : Lower(*call.bodies[0], unit.target(), config).steps) {
      calls.push_back(std::get<ExternalCall>(std::move(step)));
    }
  }
  return calls;
}

}  // namespace hlofarm
