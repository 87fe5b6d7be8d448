#include "backends/llvm/kernels.h"

#include "backends/llvm/cpu/architecture.h"
#include "backends/llvm/cpu/tiling.h"
#include "backends/llvm/llvm_backend.h"
#include "compiler/fusion/fusion.h"

namespace hlofarm::backends {

KernelOptions DefaultKernelOptions(const options::Target& target) {
  if (target.is_gpu()) return {.max_lanes = 8};
  return {.max_lanes = CpuTraitsOf(target).vector_bytes / ByteWidth(Type::kF32)};
}

absl::StatusOr<BuiltComputation> BuildKernel(const Computation& body, const options::Target& target,
                                             KernelOptions options, BuildContext& context) {
  HF_CHECK(!compiler::FindContraction(body), "a back end left a dot or a convolution to a plain kernel");
  const bool is_matmul = IsMatmulKernel(body);
  // Other kernels ignore the tiling, so all tilings can share them in the cache.
  if (!is_matmul) options.tiling = {};
  const auto compile = [&]() -> absl::StatusOr<artifact::Kernel> {
    if (target.is_gpu()) return CompileGpuKernel(body, target, options);
    return is_matmul ? CompileCpuMatmul(body, target, options) : CompileCpuKernel(body, target, options);
  };
  HF_ASSIGN_OR_RETURN(artifact::Kernel kernel,
                      context.FindOrCompile(LlvmBackend().name(), target, Encode(options, body), compile));
  BuiltComputation built{.overwrites = is_matmul ? compiler::Overwrites{} : compiler::OverwritesOf(body)};
  AddLaunch(std::move(kernel), body.parameters.size() + body.results.size(), built);
  return built;
}

}  // namespace hlofarm::backends
