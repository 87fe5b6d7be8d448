#pragma once

#include "backends/cpu_attention/kernel.h"

namespace hlofarm::backends::cpu_attention {

// Compiles the main kernel of an attention's gradient. gradient_totals.h has the kernels around it.
absl::StatusOr<artifact::CpuKernel> CompileGradient(const Plan& plan);

}  // namespace hlofarm::backends::cpu_attention
