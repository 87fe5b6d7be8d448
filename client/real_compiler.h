#pragma once

#include "worker/compiler.h"

namespace hlofarm {

// The compiler of jobs/stages.h. A program that uses this table must link the jobs library.
inline constexpr Compiler kRealCompiler{.version = CompilerVersion,
                                        .backend_names = BackendNames,
                                        .capability_names = CapabilityNames,
                                        .step_names = StepNames,
                                        .resolve_target = ResolveTarget,
                                        .resolve_search_levels = ResolveSearchLevels,
                                        .host_capabilities = HostCapabilities,
                                        .check_host_can_build = CheckHostCanBuild,
                                        .describe_gpu_platform = DescribeGpuPlatform,
                                        .plan = RunPlan,
                                        .build = RunBuild,
                                        .match = RunMatch,
                                        .measure = RunMeasure,
                                        .link = RunLink,
                                        .replay = Replay};

}  // namespace hlofarm
