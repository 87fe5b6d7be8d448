// The least time that a computation could take on this host, from rates that are measured here.
#pragma once

#include <map>

#include "artifact/provenance.h"

namespace hlofarm {

struct Peaks {
  std::map<Arithmetic, double> products;  // Multiply-adds a second. f32 is always there.
  double bytes = 0;                       // Read and written a second, by a copy that no cache holds.
};

struct Bound {
  double seconds = 0;
  bool is_memory = false;  // Or else arithmetic.
};

// Of the kinds of arithmetic that the artifact uses.
absl::StatusOr<Peaks> MeasurePeaks(const Artifact& artifact, const Provenance& provenance);
// For work that took `seconds`, and never more than that. Where it outran memory it was fed by a cache, and only
// arithmetic bounds it.
Bound BoundOf(const Work& work, const Peaks& peaks, double seconds);

}  // namespace hlofarm
