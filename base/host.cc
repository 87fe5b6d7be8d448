#include "base/host.h"

#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_split.h"
#include "base/strings.h"

namespace hlofarm {
namespace {

namespace fs = std::filesystem;

// Where there is no limit, a file is missing or holds "max", -1 or a huge number.
void Tighten(const fs::path& group, CgroupLimits& limits) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota > 0 && period > 0) limits.cpus = std::min(limits.cpus, quota / period);
  for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
    int64_t bytes = 0;
    if (std::ifstream(group / file) >> bytes) limits.memory_bytes = std::min(limits.memory_bytes, bytes);
  }
}

}  // namespace

CgroupLimits ReadCgroupLimits(const fs::path& membership, const fs::path& mount) {
  CgroupLimits limits;
  std::ifstream lines(membership);
  for (std::string line; std::getline(lines, line);) {
    // A line reads "NUMBER:CONTROLLERS:PATH", with no controllers in version 2.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::vector<std::string> controllers = absl::StrSplit(fields[1], ',');
    const auto sets_limits = [](const std::string& name) { return name.empty() || name == "cpu" || name == "memory"; };
    if (std::ranges::none_of(controllers, sets_limits)) continue;
    // A container may have its own group mounted as the top, so that counts too.
    fs::path group = mount / fields[1];
    Tighten(group, limits);
    for (const fs::path& step : fs::path(fields[2]).relative_path()) Tighten(group /= step, limits);
  }
  return limits;
}

int UsableCpus() {
  cpu_set_t allowed;
  const int64_t cpus =
      sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : std::thread::hardware_concurrency();
  return static_cast<int>(std::max<int64_t>(std::min(cpus, ReadCgroupLimits().cpus), 1));
}

int64_t UsableMemoryBytes() {
  return std::min<int64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), ReadCgroupLimits().memory_bytes);
}

int64_t ResidentBytes(pid_t process) {
  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream(Cat("/proc/", process, "/statm")) >> mapped_pages >> resident_pages;
  return resident_pages * sysconf(_SC_PAGESIZE);
}

void PreferHugePages(char* data, size_t size) {
  constexpr size_t kHugePage = 2 << 20;
  if (size < 2 * kHugePage) return;
  const size_t skip = -reinterpret_cast<uintptr_t>(data) % kHugePage;
  madvise(data + skip, (size - skip) / kHugePage * kHugePage, MADV_HUGEPAGE);
}

}  // namespace hlofarm
