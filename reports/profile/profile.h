// Measures and shows where the time of one run goes.
#pragma once

#include <map>
#include <optional>
#include <span>

#include "artifact/provenance.h"
#include "base/tensor.h"
#include "runtime/executor/executable.h"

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

// The times of an artifact's run. Each is a median over several runs, and covers all the calls within one run.
struct Profile {
  struct Kernel {
    std::string name;
    double seconds = 0;
  };
  struct Computation {
    int64_t runs = 0;
    double seconds = 0;
    std::vector<Kernel> kernels;
    std::optional<RooflineBound> bound;
  };

  double whole_seconds = 0;  // The time of a run whose steps are not timed one by one.
  double copy_seconds = 0;
  std::vector<Computation> computations;                                      // They are in the artifact's order.
  absl::StatusOr<Peaks> peaks = absl::CancelledError("it was not measured");  // An error says why there is no roofline.

  // Returns the sum of the times of all steps.
  double StepSeconds() const {
    double seconds = copy_seconds;
    for (const Computation& computation : computations) seconds += computation.seconds;
    return seconds;
  }
  // Returns the time of the whole run at the roofline, where copies take no time.
  double BoundSeconds() const;
};

inline constexpr int kDefaultProfileRuns = 10;

// `values` must not be empty.
double MedianOf(std::vector<double> values);

// Times `repeat` runs. It leaves out the roofline, which takes a while to measure.
absl::StatusOr<Profile> MeasureProfile(runtime::Executable& executable, std::span<const Tensor> arguments, int repeat);
void AddRoofline(const artifact::DescribedArtifact& described, Profile& profile);
// Returns what `run` prints about the times of its runs, if any were timed, and about the profile, if there is one.
std::string RunText(const std::vector<double>& seconds, const artifact::DescribedArtifact& described,
                    const std::optional<Profile>& profile);

}  // namespace hlofarm::reports
