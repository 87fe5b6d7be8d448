#pragma once

#include "runtime/device/device.h"

namespace hlofarm::runtime {

// Returns the host's CPU, whose streams do their work at once on the threads of pool.h.
Device& GetCpuDevice();

}  // namespace hlofarm::runtime
