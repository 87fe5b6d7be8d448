// For the tests of kernels that run only on sm_90. Those that need such a GPU have the tags [.gpu][sm90].
#pragma once

#include "tests/support/compiled.h"
#include "tests/support/skip.h"

namespace hlofarm {

inline bool OnHopper() { return OnGpu() && TestTarget().sm == 90; }

inline void SkipWithoutHopper() {
  SkipWithoutGpu();
  if (!OnHopper()) Skip("the GPU is not an sm_90");
}

}  // namespace hlofarm
