// Where in the model each distinct computation is used. Reports number computations from 1, in the artifact's order.
#pragma once

#include <string>
#include <vector>

#include "artifact/provenance.h"

namespace hlofarm {

struct Callers {
  int64_t count = 0;                // A loop's body counts once.
  std::vector<std::string> places;  // Each once, and those of its major ops first.
};

// One for each routine.
std::vector<Callers> CallersOf(const DescribedArtifact& described);
// Such as "train.py:12", or "line 140" of the model's own text. Empty for an op that a pass made from nothing.
std::string PlaceOf(const Provenance& provenance, const Provenance::Use& use);

}  // namespace hlofarm
