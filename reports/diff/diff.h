// Compares two artifacts: which computations were built again and why, and how time and memory changed.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "artifact/provenance.h"
#include "reports/profile/profile.h"

namespace hlofarm::reports {

// An op that only one of the artifacts has, `count` times.
struct OpChange {
  std::string location;  // It refers to the model that has the op.
  std::string op;
  std::string detail;
  int computation = 0;  // The number of its computation in that model's artifact.
  int64_t count = 0;
};

struct OpChanges {
  std::vector<OpChange> removed;
  std::vector<OpChange> added;
};

// The differences between two artifacts.
struct Diff {
  struct Setting {
    std::string name;  // It names an option, a library, or a part of the signature.
    std::string before;
    std::string after;
  };
  // `before` and `after` are the computation's numbers in the two artifacts, or zero in one that lacks it.
  struct Computation {
    int before = 0;
    int after = 0;
    std::string description;
    std::string reason;
  };
  // The totals of one artifact.
  struct Side {
    int64_t distinct = 0;
    int64_t peak_bytes = 0;
    int64_t scratch_bytes = 0;
    absl::StatusOr<Profile> profile = absl::CancelledError("nothing was run");  // An error says why it was not run.

    std::optional<double> SecondsOf(int computation) const {
      if (!profile.ok() || computation == 0) return std::nullopt;
      return profile->computations[computation - 1].seconds;
    }
  };

  std::vector<Setting> settings;
  std::optional<OpChanges> ops;  // It is unset if an artifact has no provenance.
  std::vector<Computation> rebuilt;
  std::vector<Computation> gone;
  Side before;
  Side after;
};

// Leaves the profiles to the caller.
Diff DiffArtifacts(const artifact::DescribedArtifact& before, const artifact::DescribedArtifact& after);
std::string DiffText(const Diff& diff);

}  // namespace hlofarm::reports
