#pragma once

#include <sys/types.h>

#include <cstdint>

namespace hlofarm {

// Returns the size of the machine's memory, or the container's limit if that is lower.
int64_t UsableMemoryBytes();
// Returns a process's resident set size, or zero if it has ended.
int64_t ResidentBytes(pid_t process);
// Asks for huge pages. Call it before first touching a large buffer, since faulting the buffer in by small pages
// costs more than filling it.
void PreferHugePages(char* data, size_t size);

}  // namespace hlofarm
