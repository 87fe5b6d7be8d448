// The processors on which a worker can time candidates.
#pragma once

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
bool CanMeasure(const Target& own, const Target& target);

}  // namespace hlofarm::options
