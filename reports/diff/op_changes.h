// Finds the ops of a model that differ between two artifacts.
#pragma once

#include <string>
#include <vector>

#include "artifact/provenance.h"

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

// Both artifacts must have provenance. Only the calls that the other artifact lacks are searched. An op that merely
// moved to another line or another computation does not count as a change.
OpChanges FindOpChanges(const artifact::DescribedArtifact& before, const artifact::DescribedArtifact& after);

}  // namespace hlofarm::reports
