// Replaces the CUDA device and cuBLASLt in a build without the CUDA toolkit.
#include "runtime/calls/cublaslt/cublaslt_calls.h"
#include "runtime/cuda/side_by_side.h"
#include "runtime/device/device.h"

namespace hlofarm::runtime {

absl::StatusOr<Device*> Device::GetCuda(int /*ordinal*/) { return LocalCublasLt().status(); }

absl::StatusOr<Action> CombineSideBySide(Stream& /*stream*/, std::vector<DependentAction> /*actions*/) {
  return LocalCublasLt().status();
}

absl::StatusOr<std::string> LocalCublasLt() {
  return absl::FailedPreconditionError(
      "this hlofarm was built without CUDA; install the CUDA 13 toolkit, then run `make clean all`");
}

absl::StatusOr<Action> CublasLtMatmul::Bind(const artifact::ExternalCall& /*call*/, const CallSite& /*site*/) const {
  return LocalCublasLt().status();
}

}  // namespace hlofarm::runtime
