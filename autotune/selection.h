// Decides which of a model's computations are worth tuning.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "autotune/candidates.h"

namespace hlofarm::autotune {

// Returns the computations to tune, with the largest share of the estimated run time first. `program` calls `units` by
// index, as in a Partition. Those for which `is_decided` is set are never returned, but count in the shares.
std::vector<uint32_t> SelectForTuning(BackendList backends, const compiler::Computation& program,
                                      std::span<const backends::CompileUnit> units, const std::vector<bool>& is_decided,
                                      const options::CompileOptions& request);

}  // namespace hlofarm::autotune
