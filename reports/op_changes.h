// Which of the model's ops differ between two builds.
#pragma once

#include <string>
#include <vector>

#include "artifact/provenance.h"

namespace hlofarm {

struct OpChange {
  std::string place;  // In the model that has the op.
  std::string op;
  std::string detail;
  int computation = 0;  // Its number in that model's artifact.
  int64_t count = 0;
};

struct OpChanges {
  std::vector<OpChange> removed;
  std::vector<OpChange> added;
};

// Both have a provenance. Only calls that the other artifact lacks are looked into, and an op that merely moved to
// another line or another computation is no change.
OpChanges FindOpChanges(const DescribedArtifact& before, const DescribedArtifact& after);

}  // namespace hlofarm
