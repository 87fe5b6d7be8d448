#include "backends/cuda_toolkit.h"
#include "jobs/stages.h"
#include "runtime/calls/stale_tuning.h"

namespace hlofarm {

absl::StatusOr<std::string> DescribeGpuPlatform() {
  static const absl::StatusOr<std::string> platform = []() -> absl::StatusOr<std::string> {
    HF_ASSIGN_OR_RETURN(const std::string model, LocalGpuModel());
    HF_ASSIGN_OR_RETURN(const std::string assembler, AssemblerVersion());
    return Cat(model, ", ", LocalCublasLt().value_or("no cuBLASLt"), ", ", LocalCudnn().value_or("no cuDNN"),
               ", nvJitLink ", assembler);
  }();
  return platform;
}

}  // namespace hlofarm
