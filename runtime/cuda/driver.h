// The CUDA driver, opened on first need.
#pragma once

#include <cuda.h>

#include <cstddef>

#include "runtime/shared_library.h"

#define HF_CUDA_FUNCTIONS(X)     \
  X(cuCtxGetCurrent)             \
  X(cuCtxSetCurrent)             \
  X(cuDeviceGet)                 \
  X(cuDeviceGetAttribute)        \
  X(cuDeviceGetName)             \
  X(cuDevicePrimaryCtxRetain)    \
  X(cuEventCreate)               \
  X(cuEventDestroy)              \
  X(cuEventElapsedTime)          \
  X(cuEventRecord)               \
  X(cuEventRecordWithFlags)      \
  X(cuFuncSetAttribute)          \
  X(cuGetErrorName)              \
  X(cuGetErrorString)            \
  X(cuGraphDestroy)              \
  X(cuGraphExecDestroy)          \
  X(cuGraphInstantiateWithFlags) \
  X(cuGraphLaunch)               \
  X(cuGraphUpload)               \
  X(cuInit)                      \
  X(cuLaunchKernel)              \
  X(cuMemAlloc)                  \
  X(cuMemFree)                   \
  X(cuMemcpyDtoDAsync)           \
  X(cuMemcpyDtoHAsync)           \
  X(cuMemcpyHtoDAsync)           \
  X(cuMemsetD32Async)            \
  X(cuMemsetD8Async)             \
  X(cuModuleGetFunction)         \
  X(cuModuleLoadData)            \
  X(cuModuleUnload)              \
  X(cuStreamBeginCapture)        \
  X(cuStreamCreate)              \
  X(cuStreamDestroy)             \
  X(cuStreamEndCapture)          \
  X(cuStreamSynchronize)         \
  X(cuStreamWaitEvent)

// Calls a function of the driver, and returns its error with its name.
#define HF_CUDA(driver, function, ...) HF_RETURN_IF_ERROR((driver).Check(#function, (driver).function(__VA_ARGS__)))

namespace hlofarm::runtime {

// The driver's entry points. Thread-safe.
struct CudaDriver {
  HF_CUDA_FUNCTIONS(HF_DECLARE_FUNCTION)

  // Returns the one driver of this process, or why there is no GPU to use.
  static const absl::StatusOr<CudaDriver>& Get();

  // Turns the result of a call into a status that names the call.
  absl::Status Check(const char* call, CUresult result) const;
};

inline CUdeviceptr DeviceAddress(const std::byte* address) { return reinterpret_cast<CUdeviceptr>(address); }

}  // namespace hlofarm::runtime
