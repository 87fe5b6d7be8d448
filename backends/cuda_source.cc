#include "backends/cuda_source.h"

#include "absl/strings/str_join.h"
#include "backends/cuda_toolkit.h"

namespace hlofarm::backends {
namespace {

constexpr std::string_view kEntry = "kernel";
constexpr CudaHeader kHeaders[] = {
#include "backends/cuda_headers.inc"
};

std::string SourceOf(const CudaLaunch& launch) {
  std::vector<std::string> parameters;
  std::vector<std::string> arguments;
  for (size_t i = 0; i < launch.arguments.size(); ++i) {
    parameters.push_back(Cat("void* p", i));
    arguments.push_back(Cat("AnyPointer{p", i, "}"));
  }
  for (size_t i = 0; i < launch.tensor_maps.size(); ++i) {
    parameters.push_back(Cat("const __grid_constant__ TensorMap map", i));
    arguments.push_back(Cat("map", i));
  }
  const std::string bounds = Cat(launch.threads, launch.resident_blocks > 0 ? Cat(", ", launch.resident_blocks) : "");
  return Cat("#include \"backends/kernels.cuh\"\n#include \"", launch.header, "\"\nnamespace hlofarm::kernels {\n",
             launch.definitions, "\nextern \"C\" __global__ void __launch_bounds__(", bounds, ") ", kEntry, "(",
             absl::StrJoin(parameters, ", "), ") {\n  ", launch.function, "(", absl::StrJoin(arguments, ", "),
             ");\n}\n}\n");
}

}  // namespace

absl::Status AddCudaLaunch(std::string_view backend, const CudaLaunch& launch, const options::Target& target,
                           BuildContext& context, BuiltComputation& built) {
  const std::string source = SourceOf(launch);
  const auto compile = [&]() -> absl::StatusOr<artifact::Kernel> {
    HF_ASSIGN_OR_RETURN(std::string cubin, CompileCuda(source, kHeaders, target.sm, launch.is_architecture_specific));
    return artifact::GpuKernel{.cubin = std::move(cubin), .entry = std::string(kEntry), .threads = launch.threads};
  };
  HF_ASSIGN_OR_RETURN(artifact::Kernel kernel, context.FindOrCompile(backend, target, source, compile));
  auto& gpu = std::get<artifact::GpuKernel>(kernel);
  gpu.blocks = launch.blocks;
  gpu.dynamic_shared_bytes = launch.dynamic_shared_bytes;
  gpu.tensor_maps = launch.tensor_maps;
  gpu.cluster_blocks = launch.cluster_blocks;
  gpu.is_persistent = launch.is_persistent;
  gpu.starts_early = launch.starts_early;
  AddLaunch(std::move(kernel), 0, built).arguments = launch.arguments;
  return absl::OkStatus();
}

}  // namespace hlofarm::backends
