#pragma once

#include <cstdint>
#include <span>

namespace hlofarm {

// Bytes that are needed from the step `first` to the step `last`, both included.
struct Tenant {
  int64_t bytes = 0;
  int first = 0;
  int last = 0;
  int64_t offset = 0;
};

// Sets the offsets so that tenants who overlap in time do not overlap in space, and gives the arena's size.
int64_t PackArena(std::span<Tenant> tenants, int64_t alignment);

}  // namespace hlofarm
