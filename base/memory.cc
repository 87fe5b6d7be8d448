#include "base/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/cgroup.h"
#include "base/strings.h"

namespace hlofarm {

int64_t UsableMemoryBytes() {
  const int64_t physical = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  return std::min(physical, ReadCgroupLimits().memory_bytes);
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
