// What the host allows this process, and what a process takes of it.
#pragma once

#include <sys/types.h>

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

// Returns how many CPUs this process can keep busy, given its affinity and its cgroup's quota. It is at least 1.
int UsableCpus();
// Returns the size of the machine's memory, or the container's limit if that is lower.
int64_t UsableMemoryBytes();
// Returns a process's resident set size, or zero if it has ended.
int64_t ResidentBytes(pid_t process);
// Asks for huge pages. Call it before first touching a large buffer, since faulting the buffer in by small pages
// costs more than filling it.
void PreferHugePages(char* data, size_t size);

}  // namespace hlofarm
