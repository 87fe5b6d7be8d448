#include "backends/backend.h"

#include <algorithm>
#include <array>

#include "backends/llvm/cpu/tiling.h"
#include "jobs/stages.h"

namespace hlofarm {

std::span<const Backend* const> AllBackends() {
  static const std::array backends{&OneDnnBackend(), &CudnnConvolutionBackend(), &CublasLtBackend(), &CudnnDotBackend(),
                                   &LlvmBackend(),   &XnnpackBackend(),          &TritonBackend()};
  return backends;
}

std::vector<std::string> BackendNames() {
  std::vector<std::string> names;
  for (const Backend* backend : AllBackends()) {
    if (std::ranges::count(names, backend->name()) == 0) names.emplace_back(backend->name());
  }
  return names;
}

KernelOptions DefaultKernelOptions(const Target& target) {
  if (target.device == DeviceKind::kCuda) return {.max_lanes = 8};
  return {.max_lanes = VectorBytes(target) / ByteWidth(Type::kF32)};
}

}  // namespace hlofarm
