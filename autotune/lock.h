// Applies a lock file's entries to a model's computations.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "autotune/candidates.h"

namespace hlofarm::autotune {

// What a lock file decides for one model.
struct LockedChoices {
  std::vector<std::optional<options::Choice>> choices;  // One for each computation, set if the lock file decides it.
  std::vector<std::string> warnings;                    // One for each stale entry.
};

// With `request.locked`, this fails unless every computation is decided. An opaque call needs no entry.
absl::StatusOr<LockedChoices> ApplyLock(BackendList backends, std::span<const backends::CompileUnit> units,
                                        const options::CompileOptions& request);

}  // namespace hlofarm::autotune
