// The processors on which a worker can time candidates.
#pragma once

#include <algorithm>
#include <string>

#include "options/target.h"

namespace hlofarm::options {

// One processor of a worker.
struct Hardware {
  Target target;
  // For a GPU, its model and the versions of its libraries, which are part of the keys of its tuning results.
  std::string platform;
  HF_FIELDS(Hardware, target, platform);
};

// Returns whether timings on the processor `own` hold for `target`. A GPU must have the target's compute capability.
// A CPU must have the target's features and, unless the target is a generic level such as x86-64-v3, its name.
inline bool CanMeasure(const Target& own, const Target& target) {
  const bool is_generic_level = target.name.starts_with("x86-64");
  return own.architecture == target.architecture && (own.name == target.name || is_generic_level) &&
         std::ranges::all_of(target.features, [&](const std::string& feature) { return own.Has(feature); });
}

}  // namespace hlofarm::options
