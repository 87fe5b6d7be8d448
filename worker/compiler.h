#pragma once

#include "jobs/stages.h"

namespace hlofarm {

// The functions of stages.h as a table, so that the farm can be tested with a compiler that hangs or crashes.
struct Compiler {
  decltype(&CompilerVersion) version;
  decltype(&ResolveTarget) resolve_target;
  decltype(&BackendNames) backend_names;
  decltype(&RunPlan) plan;
  decltype(&RunBuild) build;
  decltype(&RunLink) link;
  decltype(&RunMatch) match;
  decltype(&RunMeasure) measure;
  decltype(&StepNames) step_names;
  decltype(&FindTriton) find_triton;
  decltype(&Replay) replay;
  decltype(&DescribeGpuPlatform) describe_gpu_platform;
};

}  // namespace hlofarm
