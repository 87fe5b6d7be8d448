#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "backends/cuda_toolkit.h"
#include "backends/llvm/cpu/architecture.h"
#include "backends/llvm/llvm_backend.h"
#include "runtime/device/device.h"

namespace hlofarm::backends {
namespace {

absl::StatusOr<options::Target> GpuTarget(int sm) {
  if (std::ranges::count(options::kComputeCapabilities, sm) == 0) {
    return Invalid("sm_", sm, " is not a GPU that we compile for; those are sm_",
                   absl::StrJoin(options::kComputeCapabilities, ", sm_"));
  }
  HF_ASSIGN_OR_RETURN(std::string toolkit, CudaToolkitVersion());
  return options::Target::Cuda(sm, std::move(toolkit));
}

}  // namespace

absl::StatusOr<options::Target> ResolveTargetSpelling(std::string_view spelling) {
  if (spelling == "cpu") return HostX86Target();
  if (spelling == "cuda") {
    HF_RETURN_IF_ERROR(CudaToolkitVersion().status());
    const absl::StatusOr<runtime::Device*> gpu = runtime::Device::Get(options::DeviceKind::kCuda);
    if (!gpu.ok())
      return Invalid(gpu.status().message(), "; to compile for a GPU elsewhere, name it, as in cuda:sm_90");
    return GpuTarget((*gpu)->sm());
  }
  absl::string_view rest = ToAbsl(spelling);
  if (absl::ConsumePrefix(&rest, "cpu:")) return NamedX86Target(FromAbsl(rest));
  if (int sm = 0; absl::ConsumePrefix(&rest, "cuda:sm_") && absl::SimpleAtoi(rest, &sm)) return GpuTarget(sm);
  return Invalid("unknown target '", spelling, "'; use cpu, cpu:NAME, cuda or cuda:sm_NN");
}

}  // namespace hlofarm::backends
