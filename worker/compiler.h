#pragma once

#include "jobs/stages.h"

namespace hlofarm::worker {

// The functions of jobs/stages.h as a table, so that the farm can be tested with a compiler that hangs or crashes.
struct Compiler {
  decltype(&jobs::CompilerVersion) version;
  decltype(&jobs::BackendNames) backend_names;
  decltype(&jobs::CapabilityNames) capability_names;
  decltype(&jobs::StepNames) step_names;
  decltype(&jobs::ResolveTarget) resolve_target;
  decltype(&jobs::ResolveSearchLevels) resolve_search_levels;
  decltype(&jobs::HostCapabilities) host_capabilities;
  decltype(&jobs::CheckHostCanBuild) check_host_can_build;
  decltype(&jobs::DescribeGpuPlatform) describe_gpu_platform;
  decltype(&jobs::RunPlan) plan;
  decltype(&jobs::RunBuild) build;
  decltype(&jobs::RunMatch) match;
  decltype(&jobs::RunMeasure) measure;
  decltype(&jobs::RunLink) link;
  decltype(&jobs::Replay) replay;
};

}  // namespace hlofarm::worker
