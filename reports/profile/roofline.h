// Estimates the least time that a computation could take on this host, from peak rates that it measures.
#pragma once

#include <map>

#include "artifact/provenance.h"

namespace hlofarm::reports {

// The peak rates of a device, for one second.
struct Peaks {
  std::map<artifact::Arithmetic, double> multiply_adds;  // It always has an entry for f32.
  double bytes = 0;  // Counts what a copy reads and writes when no cache holds its data.
};

// A lower bound on a time.
struct RooflineBound {
  double seconds = 0;
  bool is_memory = false;  // Whether memory sets the bound, and not arithmetic.
};

// Measures the kinds of arithmetic that the artifact uses.
absl::StatusOr<Peaks> MeasurePeaks(const artifact::Artifact& artifact, const artifact::Provenance& provenance);
// Returns the bound for work that took `seconds`, which it never exceeds. Work that was faster than memory allows must
// have been fed by a cache, so only arithmetic bounds it.
RooflineBound BoundOf(const artifact::Work& work, const Peaks& peaks, double seconds);

}  // namespace hlofarm::reports
