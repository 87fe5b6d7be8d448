#include "runtime/cuda/driver.h"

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

const absl::StatusOr<CudaDriver>& CudaDriver::Get() {
  [[clang::no_destroy]] static const absl::StatusOr<CudaDriver> driver = OpenDriver();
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

}  // namespace hlofarm::runtime
