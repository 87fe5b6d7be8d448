// Sorts as many keys as fit in a core's cache.
#pragma once

#include <cstdint>
#include <span>

namespace hlofarm::runtime::sort {

// Up to 32 bits of a key's code, and the place of that key in its row.
struct alignas(uint64_t) Entry {
  uint32_t code;
  uint32_t place;
};

// Sorts stably by code. `spare` is room for as many entries. Returns whichever of the two holds the result.
std::span<Entry> SortEntries(std::span<Entry> entries, Entry* spare);

}  // namespace hlofarm::runtime::sort
