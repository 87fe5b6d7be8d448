// Replaces the CUDA device in a build without the CUDA toolkit.
#include "runtime/device/device.h"

namespace hlofarm::runtime {

absl::StatusOr<Device*> Device::GetCuda(int /*ordinal*/) {
  return absl::FailedPreconditionError(
      "this hlofarm was built without CUDA; install the CUDA 13 toolkit, then run `make clean all`");
}

}  // namespace hlofarm::runtime
