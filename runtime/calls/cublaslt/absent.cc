// Replaces cublaslt.cc in a build without the CUDA toolkit.
#include "runtime/calls/cublaslt/cublaslt_calls.h"

namespace hlofarm::runtime {

absl::StatusOr<std::string> LocalCublasLt() {
  return absl::FailedPreconditionError(
      "this hlofarm was built without CUDA; install the CUDA 13 toolkit, then run `make clean all`");
}

absl::StatusOr<Action> CublasLtMatmul::Bind(const artifact::ExternalCall& /*call*/, const CallSite& /*site*/) const {
  return LocalCublasLt().status();
}

}  // namespace hlofarm::runtime
