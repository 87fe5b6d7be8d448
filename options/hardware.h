// Which worker may time candidates for a target. Both are described as "cpu:NAME:FEATURES" or "cuda:sm_NN:TOOLKIT".
// A worker with a GPU adds ":PLATFORM": the GPU's model and the versions of its libraries, which key its tuning
// results.
#pragma once

#include <array>
#include <string>
#include <string_view>

namespace hlofarm {

inline bool IsGpu(std::string_view target) { return target.starts_with("cuda"); }

inline constexpr std::array kGpuCapabilities{75, 80, 86, 87, 89, 90, 100, 103, 120, 121};

// A GPU must have the target's compute capability. A CPU must have its features and, unless the target is a generic
// level such as x86-64-v3, its name.
bool CanMeasure(std::string_view hardware, std::string_view target);

// As a user spells it, such as "cuda:sm_90".
std::string ShortName(std::string_view target);

// Empty where the description has none.
std::string PlatformOf(std::string_view hardware);

// Stands in a target's place for a build that needs a worker with Triton.
inline constexpr char kNeedsTriton[] = "triton";

// Metrics group jobs by the workers that can run them: "any", then for timings "cpu", each GPU as "sm_NN", and "other",
// and last "triton".
inline constexpr int kPools = kGpuCapabilities.size() + 4;
inline constexpr int kAnyPool = 0;
inline constexpr int kTritonPool = kPools - 1;
inline bool IsPoolOfDevices(int pool) { return pool != kAnyPool && pool != kTritonPool; }
// Of hardware, or of a target to measure for. An empty one is in the pool "any".
int PoolOf(std::string_view target);
std::string PoolName(int pool);

}  // namespace hlofarm
