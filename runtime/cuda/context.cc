#include "runtime/cuda/context.h"

#include <bit>

#include "runtime/device/buffer.h"

namespace hlofarm::runtime {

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
