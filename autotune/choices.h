// A Choice records in artifacts and lock files how a computation's candidate was chosen. These functions fill choices
// in, and apply those of a lock file to a model.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "autotune/candidates.h"

namespace hlofarm::autotune {

// Returns the key under which lock files keep the computation's choice. It stays the same between releases.
std::string ChoiceKey(const compiler::Computation& computation, const options::CompileOptions& options);
// Describes a computation to people, as in "dot tanh add of f32[8,64] f32[64,32] giving f32[8,32]".
std::string DescribeComputation(const compiler::Computation& computation);

// Puts the fastest trials first and the rejected ones last.
void SortTrials(std::vector<options::Trial>& trials);

// Returns a trial without a config for each back end that the options keep out of the computation's tuning. They are
// trials so that a lock file keeps them.
std::vector<options::Trial> SkippedBackends(BackendList backends, const backends::CompileUnit& unit);
// Turns those trials of the computation's choice into refusals.
void ReportSkippedBackends(artifact::CompiledComputation& computation);

// Adds a warning for each back end that had candidates, all of which were rejected.
void WarnOfRejectedBackends(const options::Choice& choice, std::vector<std::string>& warnings);

// What a lock file decides for one model.
struct LockedChoices {
  std::vector<std::optional<options::Choice>> choices;  // One for each computation, set if the lock file decides it.
  std::vector<std::string> warnings;                    // One for each stale entry.
};

// With `request.locked`, this fails unless every computation is decided. An opaque call needs no entry.
absl::StatusOr<LockedChoices> ApplyLock(BackendList backends, std::span<const backends::CompileUnit> units,
                                        const options::CompileOptions& request);

}  // namespace hlofarm::autotune
