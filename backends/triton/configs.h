#pragma once

#include <vector>

#include "backends/backend.h"

namespace hlofarm::backends::triton {

// Lists at least one config for a fusion, the likeliest first. Each config's settings are a TritonTiling. The
// exhaustive list starts with the short one.
std::vector<Config> ConfigsFor(const Computation& fusion, const options::Target& target, bool exhaustive);

}  // namespace hlofarm::backends::triton
