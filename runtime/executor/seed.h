#pragma once

#include <cstdint>

#include "base/status.h"

namespace hlofarm {

// The seed of one run of a model that uses `rng`. It comes from the kernel, so that no two runs share their numbers,
// not even those of a process and its forked child.
absl::StatusOr<uint64_t> DrawSeed();

}  // namespace hlofarm
