// Stands in for this folder in a build without cuDNN's headers.
#include "runtime/calls/cudnn/cudnn.h"
#include "runtime/calls/stale_tuning.h"

namespace hlofarm {

absl::StatusOr<std::string> LocalCudnn() {
  return absl::FailedPreconditionError(
      "this hlofarm was built without cuDNN; install cuDNN 9 with its headers and run `make clean all`, or compile the "
      "model again with --prefer cublaslt");
}

absl::StatusOr<std::unique_ptr<Cudnn>> Cudnn::Open(CUstream_st* /*stream*/) { return LocalCudnn().status(); }

}  // namespace hlofarm
