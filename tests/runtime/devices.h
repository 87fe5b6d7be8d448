// Lets a test run on every device that this host has.
#pragma once

#include <vector>

#include "runtime/device/device.h"

namespace hlofarm {

// Returns the CPU, followed by each GPU.
inline std::vector<Device*> DevicesOfHost() {
  std::vector<Device*> devices;
  for (const DeviceKind kind : {DeviceKind::kCpu, DeviceKind::kCuda}) {
    for (int ordinal = 0; Device::Get(kind, ordinal).ok(); ++ordinal) devices.push_back(*Device::Get(kind, ordinal));
  }
  return devices;
}

inline Target TargetOf(const Device& device) {
  return device.kind() == DeviceKind::kCpu ? Target::Cpu("x86-64") : Target::Cuda(device.sm());
}

}  // namespace hlofarm
