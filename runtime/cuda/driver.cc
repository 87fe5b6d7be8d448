#include "runtime/cuda/driver.h"

#include "runtime/calls/stale_tuning.h"
#include "runtime/cuda/context.h"
#include "runtime/executor/executable.h"

namespace hlofarm {
namespace {

absl::StatusOr<CudaDriver> OpenDriver() {
  HF_ASSIGN_OR_RETURN(const SharedLibrary library,
                      SharedLibrary::Open({"libcuda.so.1"}, "using a GPU needs NVIDIA's driver, 580 or newer"));
  CudaDriver table;
  HF_CUDA_FUNCTIONS(HF_FIND_FUNCTION)
  HF_CUDA(table, cuInit, 0);
  HF_CUDA(table, cuDeviceGet, &table.device, 0);
  int major = 0;
  int minor = 0;
  HF_CUDA(table, cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, table.device);
  HF_CUDA(table, cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, table.device);
  table.capability = 10 * major + minor;
  HF_CUDA(table, cuDeviceGetAttribute, &table.max_shared_bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
          table.device);
  return table;
}

}  // namespace

const absl::StatusOr<CudaDriver>& CudaDriver::Get() {
  static const absl::StatusOr<CudaDriver> driver = OpenDriver();
  return driver;
}

absl::Status CudaDriver::Check(const char* call, CUresult result) const {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (cuGetErrorName(result, &name) != CUDA_SUCCESS || cuGetErrorString(result, &meaning) != CUDA_SUCCESS) {
    return Internal(call, " failed with CUDA error ", static_cast<int>(result));
  }
  return Internal(call, " failed with ", name, ": ", meaning);
}

absl::StatusOr<CUcontext> CudaDriver::Context() const {
  static const absl::StatusOr<CUcontext> retained = [this]() -> absl::StatusOr<CUcontext> {
    CUcontext context = nullptr;
    HF_CUDA(*this, cuDevicePrimaryCtxRetain, &context, device);
    return context;
  }();
  return retained;
}

std::optional<void*> CurrentCudaContext() {
  CUcontext context = nullptr;
  if (!CudaDriver::Get().ok() || CudaDriver::Get()->cuCtxGetCurrent(&context) != CUDA_SUCCESS) return std::nullopt;
  return context;
}

void SetCudaContext(void* context) { CudaDriver::Get()->cuCtxSetCurrent(static_cast<CUcontext>(context)); }

absl::StatusOr<std::string> LocalGpuModel() {
  HF_RETURN_IF_ERROR(CudaDriver::Get().status());
  const CudaDriver& driver = *CudaDriver::Get();
  char name[256] = "";
  HF_CUDA(driver, cuDeviceGetName, name, sizeof(name) - 1, driver.device);
  return name;
}

absl::StatusOr<int> LocalGpuCapability() {
  HF_RETURN_IF_ERROR(CudaDriver::Get().status());
  return CudaDriver::Get()->capability;
}

}  // namespace hlofarm
