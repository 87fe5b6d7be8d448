#pragma once

#include <vector>

#include "artifact/artifact.h"
#include "runtime/cpu/pages.h"

namespace hlofarm {

struct LoadedCpuKernel {
  void (*entry)(void* const* arguments, int64_t begin, int64_t end) = nullptr;
  int64_t work_items = 1;
  int64_t grain = 1;
};

// An artifact's kernels in executable memory.
struct CpuCode {
  Pages pages;
  std::vector<LoadedCpuKernel> kernels;
};

absl::StatusOr<CpuCode> LoadCpuCode(const std::vector<Kernel>& kernels);

}  // namespace hlofarm
