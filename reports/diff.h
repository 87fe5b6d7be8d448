// Why one artifact's computations were built again for another, and what came of it.
#pragma once

#include <optional>

#include "reports/op_changes.h"
#include "reports/profile.h"

namespace hlofarm {

struct Diff {
  struct Setting {
    std::string name;  // An option, a library, or a part of the signature.
    std::string before;
    std::string after;
  };
  // A computation's number in each artifact, or zero where that one lacks it.
  struct Computation {
    int before = 0;
    int after = 0;
    std::string description;
    std::string reason;
  };
  struct Side {
    int64_t distinct = 0;
    int64_t peak_bytes = 0;
    int64_t scratch_bytes = 0;
    absl::StatusOr<Profile> profile = absl::CancelledError("nothing was run");  // Or why it was not run.

    std::optional<double> SecondsOf(int computation) const;
  };

  std::vector<Setting> settings;
  std::optional<OpChanges> ops;  // Unless an artifact has no provenance.
  std::vector<Computation> rebuilt;
  std::vector<Computation> gone;
  Side before;
  Side after;
};

// Leaves the profiles to the caller.
Diff Compare(const DescribedArtifact& before, const DescribedArtifact& after);
std::string DiffText(const Diff& diff);

}  // namespace hlofarm
