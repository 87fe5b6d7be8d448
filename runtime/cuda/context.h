#pragma once

#include <memory>

#include "absl/cleanup/cleanup.h"
#include "runtime/cuda/driver.h"

namespace hlofarm::runtime {

// A GPU's primary context, which NVIDIA's libraries and other frameworks in the process use too. It is never released,
// because starting it is slow. Copies refer to the same context.
struct CudaContext {
  const CudaDriver& driver;
  CUcontext handle = nullptr;

  // Calls `work` with this context current, and then gives the thread the context that it had, if any.
  template <typename Work>
  absl::Status Call(const Work& work) const {
    CUcontext previous = nullptr;
    HF_CUDA(driver, cuCtxGetCurrent, &previous);
    HF_CUDA(driver, cuCtxSetCurrent, handle);
    const absl::Cleanup restore = [&] { driver.cuCtxSetCurrent(previous); };
    return work();
  }

  // Returns an owner that calls `destroy` on the object, in this context, from whichever thread drops it. Errors are
  // ignored there, since a device fault has been reported by the call that met it.
  template <typename Object, typename Destroy>
  std::shared_ptr<Object> Own(Object* object, Destroy destroy) const {
    return {object, [context = *this, destroy](Object* owned) {
              context.Call([&] { return context.driver.Check("a destructor", destroy(owned)); }).IgnoreError();
            }};
  }

  // Returns uninitialized device memory, with kBytesReadPastEnd to spare.
  absl::StatusOr<std::shared_ptr<std::byte>> Allocate(int64_t bytes) const;
};

}  // namespace hlofarm::runtime
