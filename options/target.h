#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "artifact/artifact.h"
#include "base/status.h"

namespace hlofarm {

// What code is generated for. It comes from the request, never from the worker's own hardware.
struct Target {
  DeviceKind device = DeviceKind::kCpu;
  std::string name;                   // An LLVM CPU name, or "sm_90".
  std::vector<std::string> features;  // Of a CPU: all that the code may use.
  int sm = 0;                         // Of a GPU: its compute capability.
  std::string toolkit;                // Of a GPU: the CUDA version that assembles its code.

  // "cpu:NAME:FEATURE,..." or "cuda:sm_NN:TOOLKIT", as from ResolveTarget.
  static absl::StatusOr<Target> Parse(std::string_view resolved);
  std::string ToString() const;

  bool Has(std::string_view feature) const;
  int64_t alignment() const { return device == DeviceKind::kCpu ? kCpuBufferAlignment : kGpuBufferAlignment; }
};

}  // namespace hlofarm
