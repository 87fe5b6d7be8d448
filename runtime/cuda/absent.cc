// Stands in for this folder in a build without the CUDA toolkit.
#include "runtime/calls/stale_tuning.h"
#include "runtime/cuda/context.h"
#include "runtime/device/engine.h"
#include "runtime/executor/executable.h"

namespace hlofarm {
namespace {

absl::Status Absent() {
  return absl::FailedPreconditionError(
      "this hlofarm was built without CUDA; install the CUDA 13 toolkit, then run `make clean all`");
}

}  // namespace

std::optional<void*> CurrentCudaContext() { return std::nullopt; }
void SetCudaContext(void* /*context*/) {}

absl::StatusOr<int> LocalGpuCapability() { return Absent(); }
absl::StatusOr<std::string> LocalGpuModel() { return Absent(); }
absl::StatusOr<std::string> LocalCublasLt() { return Absent(); }

absl::StatusOr<std::unique_ptr<Engine>> MakeCudaEngine(const Artifact& /*artifact*/) { return Absent(); }

}  // namespace hlofarm
