#include "runtime/device/device.h"

#include "runtime/cpu/cpu_device.h"
#include "runtime/cuda/cuda_device.h"

namespace hlofarm::runtime {

absl::StatusOr<Device*> Device::Get(options::DeviceKind kind, int ordinal) {
  if (kind == options::DeviceKind::kCuda) return GetCudaDevice(ordinal);
  if (ordinal != 0) return Invalid("there is no CPU ", ordinal, "; all of the host's cores are CPU 0");
  return &GetCpuDevice();
}

}  // namespace hlofarm::runtime
