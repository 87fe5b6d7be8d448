#pragma once

#include "jobs/stages.h"

namespace hlofarm {

// The functions of jobs/stages.h as a table, so that the farm can be tested with a compiler that hangs or crashes.
struct Compiler {
  decltype(&CompilerVersion) version;
  decltype(&BackendNames) backend_names;
  decltype(&CapabilityNames) capability_names;
  decltype(&StepNames) step_names;
  decltype(&ResolveTarget) resolve_target;
  decltype(&ResolveSearchLevels) resolve_search_levels;
  decltype(&HostCapabilities) host_capabilities;
  decltype(&CheckHostCanBuild) check_host_can_build;
  decltype(&DescribeGpuPlatform) describe_gpu_platform;
  decltype(&RunPlan) plan;
  decltype(&RunBuild) build;
  decltype(&RunMatch) match;
  decltype(&RunMeasure) measure;
  decltype(&RunLink) link;
  decltype(&Replay) replay;
};

}  // namespace hlofarm
