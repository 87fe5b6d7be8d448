// Finds where the model uses each distinct computation. Reports number computations from 1, in the artifact's order.
#pragma once

#include <string>
#include <vector>

#include "artifact/provenance.h"

namespace hlofarm::reports {

// The calls of one computation.
struct Callers {
  int64_t count = 0;                   // A call in a loop counts once.
  std::vector<std::string> locations;  // They are distinct, and those of its major ops come first.
};

// Returns an entry for each of the artifact's computations.
std::vector<Callers> CallersOf(const artifact::DescribedArtifact& described);
// Returns "train.py:12", or "line 140" for a line of the model's own text, or nothing for an op that a pass added.
std::string LocationOf(const artifact::Provenance& provenance, const artifact::Provenance::Use& use);

}  // namespace hlofarm::reports
