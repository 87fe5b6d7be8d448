#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>

namespace hlofarm {

// Asks for huge pages. Call it before first touching a large buffer, since faulting the buffer in by small pages
// costs more than filling it.
inline void PreferHugePages(char* data, size_t size) {
  constexpr size_t kHugePage = 2 << 20;
  if (size < 2 * kHugePage) return;
  const size_t skip = -reinterpret_cast<uintptr_t>(data) % kHugePage;
  madvise(data + skip, (size - skip) / kHugePage * kHugePage, MADV_HUGEPAGE);
}

}  // namespace hlofarm
