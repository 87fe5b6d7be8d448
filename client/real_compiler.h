#pragma once

#include "worker/compiler.h"

namespace hlofarm::client {

// The compiler of jobs/stages.h. A program that uses this table must link the jobs library.
inline constexpr worker::Compiler kRealCompiler{.version = jobs::CompilerVersion,
                                                .backend_names = jobs::BackendNames,
                                                .capability_names = jobs::CapabilityNames,
                                                .step_names = jobs::StepNames,
                                                .resolve_target = jobs::ResolveTarget,
                                                .resolve_search_levels = jobs::ResolveSearchLevels,
                                                .host_capabilities = jobs::HostCapabilities,
                                                .check_host_can_build = jobs::CheckHostCanBuild,
                                                .describe_gpu_platform = jobs::DescribeGpuPlatform,
                                                .plan = jobs::RunPlan,
                                                .build = jobs::RunBuild,
                                                .match = jobs::RunMatch,
                                                .measure = jobs::RunMeasure,
                                                .link = jobs::RunLink,
                                                .replay = jobs::Replay};

}  // namespace hlofarm::client
