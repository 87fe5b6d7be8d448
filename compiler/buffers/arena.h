#pragma once

#include <cstdint>
#include <span>

namespace hlofarm::compiler {

// The live range of a buffer, which needs its bytes from step `first` to step `last`, both included.
struct LiveRange {
  int64_t bytes = 0;
  int first = 0;
  int last = 0;
  int64_t offset = 0;
};

// Sets the offsets so that ranges that overlap in time do not overlap in space, and returns the arena's size.
int64_t PackArena(std::span<LiveRange> live_ranges, int64_t alignment);

}  // namespace hlofarm::compiler
