#include "runtime/cuda/driver.h"

#include <bit>

#include "runtime/device/device.h"

namespace hlofarm::runtime {
namespace {

absl::StatusOr<CudaDriver> OpenDriver() {
  HF_ASSIGN_OR_RETURN(const SharedLibrary library,
                      SharedLibrary::Open({"libcuda.so.1"}, "using a GPU needs NVIDIA's driver, 580 or newer"));
  CudaDriver table;
  HF_CUDA_FUNCTIONS(HF_FIND_FUNCTION)
  HF_CUDA(table, cuInit, 0);
  return table;
}

}  // namespace

const absl::StatusOr<CudaDriver>& CudaDriver::Get() { return OpenOnce<OpenDriver>(); }

absl::Status CudaDriver::Check(const char* call, CUresult result) const {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (cuGetErrorName(result, &name) != CUDA_SUCCESS || cuGetErrorString(result, &meaning) != CUDA_SUCCESS) {
    return Internal(call, " failed with CUDA error ", static_cast<int>(result));
  }
  return Internal(call, " failed with ", name, ": ", meaning);
}

absl::StatusOr<std::shared_ptr<std::byte>> CudaContext::Allocate(int64_t bytes) const {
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

}  // namespace hlofarm::runtime
