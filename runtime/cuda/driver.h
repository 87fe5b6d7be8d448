// The CUDA driver, opened on first need.
#pragma once

#include <cuda.h>

#include <bit>
#include <cstddef>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "runtime/device/device.h"
#include "runtime/shared_library.h"

#define HF_CUDA_FUNCTIONS(X)                     \
  X(cuCtxGetCurrent)                             \
  X(cuCtxSetCurrent)                             \
  X(cuDeviceGet)                                 \
  X(cuDeviceGetAttribute)                        \
  X(cuDeviceGetName)                             \
  X(cuDevicePrimaryCtxRetain)                    \
  X(cuEventCreate)                               \
  X(cuEventDestroy)                              \
  X(cuEventElapsedTime)                          \
  X(cuEventRecord)                               \
  X(cuEventRecordWithFlags)                      \
  X(cuFuncSetAttribute)                          \
  X(cuGetErrorName)                              \
  X(cuGetErrorString)                            \
  X(cuGraphDestroy)                              \
  X(cuGraphExecDestroy)                          \
  X(cuGraphInstantiateWithFlags)                 \
  X(cuGraphLaunch)                               \
  X(cuGraphUpload)                               \
  X(cuInit)                                      \
  X(cuLaunchKernelEx)                            \
  X(cuMemAlloc)                                  \
  X(cuMemFree)                                   \
  X(cuMemcpyDtoDAsync)                           \
  X(cuMemcpyDtoHAsync)                           \
  X(cuMemcpyHtoDAsync)                           \
  X(cuMemsetD32Async)                            \
  X(cuMemsetD8Async)                             \
  X(cuModuleGetFunction)                         \
  X(cuModuleLoadData)                            \
  X(cuModuleUnload)                              \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor) \
  X(cuOccupancyMaxActiveClusters)                \
  X(cuStreamBeginCapture)                        \
  X(cuStreamCreate)                              \
  X(cuStreamDestroy)                             \
  X(cuStreamEndCapture)                          \
  X(cuStreamGetCaptureInfo)                      \
  X(cuStreamSynchronize)                         \
  X(cuStreamUpdateCaptureDependencies)           \
  X(cuStreamWaitEvent)                           \
  X(cuTensorMapEncodeTiled)

// Calls a function of the driver, and returns its error with its name.
#define HF_CUDA(driver, function, ...) HF_RETURN_IF_ERROR((driver).Check(#function, (driver).function(__VA_ARGS__)))

namespace hlofarm::runtime {

// The driver's entry points. Thread-safe.
struct CudaDriver {
  HF_CUDA_FUNCTIONS(HF_DECLARE_FUNCTION)

  // Returns the one driver of this process, or why there is no GPU to use.
  static const absl::StatusOr<CudaDriver>& Get() { return OpenOnce<Open>(); }

  // Turns the result of a call into a status that names the call.
  absl::Status Check(const char* call, CUresult result) const {
    if (result == CUDA_SUCCESS) return absl::OkStatus();
    const char* name = nullptr;
    const char* meaning = nullptr;
    if (cuGetErrorName(result, &name) != CUDA_SUCCESS || cuGetErrorString(result, &meaning) != CUDA_SUCCESS) {
      return Internal(call, " failed with CUDA error ", static_cast<int>(result));
    }
    return Internal(call, " failed with ", name, ": ", meaning);
  }

 private:
  static absl::StatusOr<CudaDriver> Open() {
    HF_ASSIGN_OR_RETURN(const SharedLibrary library,
                        SharedLibrary::Open({"libcuda.so.1"}, "using a GPU needs NVIDIA's driver, 580 or newer"));
    CudaDriver table;
    HF_CUDA_FUNCTIONS(HF_FIND_FUNCTION)
    HF_CUDA(table, cuInit, 0);
    return table;
  }
};

inline CUdeviceptr DeviceAddress(const std::byte* address) { return reinterpret_cast<CUdeviceptr>(address); }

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
  absl::StatusOr<std::shared_ptr<std::byte>> Allocate(int64_t bytes) const {
    CUdeviceptr address = 0;
    const CUresult result = driver.cuMemAlloc(&address, bytes + kBytesReadPastEnd);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
      return absl::ResourceExhaustedError(Cat("cuMemAlloc cannot get ", bytes, " bytes of GPU memory"));
    }
    HF_RETURN_IF_ERROR(driver.Check("cuMemAlloc", result));
    // NOLINTNEXTLINE(bugprone-bitwise-pointer-cast): only the device follows this pointer.
    return Own(std::bit_cast<std::byte*>(address),
               [free = driver.cuMemFree](std::byte* memory) { return free(DeviceAddress(memory)); });
  }
};

}  // namespace hlofarm::runtime
