// Replaces cusolver.cc in a build without the CUDA toolkit.
#include "runtime/calls/cusolver/cusolver_calls.h"

namespace hlofarm::runtime {

absl::Status CheckHostHasCusolver() { return Device::Get(options::DeviceKind::kCuda).status(); }

absl::StatusOr<Action> CusolverCall::Bind(const artifact::ExternalCall& /*call*/, const CallSite& /*site*/) const {
  return CheckHostHasCusolver();
}

}  // namespace hlofarm::runtime
