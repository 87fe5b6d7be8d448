// Replaces the files that need cuDNN's headers, in a build without them.
#include "runtime/calls/cudnn/attention_call.h"
#include "runtime/calls/cudnn/cudnn_calls.h"

namespace hlofarm::runtime {

absl::StatusOr<std::string> LocalCudnn() {
  return absl::FailedPreconditionError(
      "this hlofarm was built without cuDNN; install cuDNN 9 with its headers and run `make clean all`, or compile the "
      "model again with --prefer cublaslt");
}

absl::StatusOr<Action> CudnnGraph::Bind(const artifact::ExternalCall& /*call*/, const CallSite& /*site*/) const {
  return LocalCudnn().status();
}

absl::Status CheckHostHasCudnnAttention() { return LocalCudnn().status(); }

absl::StatusOr<Action> CudnnAttention::Bind(const artifact::ExternalCall& /*call*/, const CallSite& /*site*/) const {
  return LocalCudnn().status();
}

}  // namespace hlofarm::runtime
