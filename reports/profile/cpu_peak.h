#pragma once

#include <cstdint>

namespace hlofarm::reports {

// Keeps each thread of the runtime's pool busy for some milliseconds with f32 multiply-adds in registers, in the
// widest vectors that this host has. Returns the number of multiply-adds.
int64_t SaturateCpus();

}  // namespace hlofarm::reports
