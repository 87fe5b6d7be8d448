#pragma once

#include <cstdint>
#include <filesystem>

namespace hlofarm {

struct CgroupLimits {
  int64_t cpus = INT64_MAX;  // The quota is rounded down, because a throttled thread spoils timings.
  int64_t memory_bytes = INT64_MAX;
};

// Returns the tightest limits of this process's control groups and their ancestors. It reads cgroup v1 and v2.
CgroupLimits ReadCgroupLimits(const std::filesystem::path& membership = "/proc/self/cgroup",
                              const std::filesystem::path& mount = "/sys/fs/cgroup");

}  // namespace hlofarm
