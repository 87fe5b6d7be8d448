#include "runtime/device/device.h"

#include "runtime/cpu/cpu_device.h"
#include "runtime/cuda/cuda_device.h"

namespace hlofarm {

absl::StatusOr<Device*> Device::Get(DeviceKind kind, int ordinal) {
  if (kind == DeviceKind::kCuda) return GetCudaDevice(ordinal);
  if (ordinal != 0) return Invalid("there is no CPU ", ordinal, "; all of the host's cores are CPU 0");
  return &GetCpuDevice();
}

}  // namespace hlofarm
