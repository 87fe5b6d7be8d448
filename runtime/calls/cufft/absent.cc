// Replaces cufft.cc in a build without the CUDA toolkit.
#include "runtime/calls/fft/fft_calls.h"

namespace hlofarm::runtime {

absl::Status OpenCufft() { return absl::FailedPreconditionError("this hlofarm was built without the CUDA toolkit"); }

absl::StatusOr<Action> CufftTransform::Bind(const artifact::ExternalCall& /*call*/, const CallSite& /*site*/) const {
  return OpenCufft();
}

}  // namespace hlofarm::runtime
