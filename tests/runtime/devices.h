// Lets a test run on every device that this host has.
#pragma once

#include <vector>

#include "runtime/device/device.h"

namespace hlofarm::runtime {

// Returns the CPU, followed by each GPU.
inline std::vector<Device*> DevicesOfHost() {
  std::vector<Device*> devices;
  for (const options::DeviceKind kind : {options::DeviceKind::kCpu, options::DeviceKind::kCuda}) {
    for (int ordinal = 0; Device::Get(kind, ordinal).ok(); ++ordinal) devices.push_back(*Device::Get(kind, ordinal));
  }
  return devices;
}

inline options::Target TargetOf(const Device& device) {
  return device.kind() == options::DeviceKind::kCpu ? options::Target::Cpu("x86-64")
                                                    : options::Target::Cuda(device.sm());
}

}  // namespace hlofarm::runtime
