// Where the time of one run goes.
#pragma once

#include <optional>
#include <span>

#include "base/tensor.h"
#include "reports/roofline.h"

namespace hlofarm {

// Every time is a median over the runs, and covers all the calls of one run.
struct Profile {
  struct Kernel {
    std::string name;
    double seconds = 0;
  };
  struct Computation {
    int64_t runs = 0;
    double seconds = 0;
    std::vector<Kernel> kernels;
    std::optional<Bound> bound;
  };

  double whole_seconds = 0;  // Of a run with no clock between its steps.
  double copy_seconds = 0;
  std::vector<Computation> computations;                                      // One for each routine.
  absl::StatusOr<Peaks> peaks = absl::CancelledError("it was not measured");  // Or why there is no roofline.

  double StepSeconds() const;
  // The whole run at the roofline, in which copies take no time.
  double BoundSeconds() const;
};

inline constexpr int kDefaultProfileRuns = 10;

// `arguments` have the shapes of the parameters. Leaves out the roofline, which takes a while to measure.
absl::StatusOr<Profile> MeasureProfile(const Artifact& artifact, std::span<const Tensor> arguments, int repeat);
void AddRoofline(const DescribedArtifact& described, Profile& profile);
std::string ProfileText(const DescribedArtifact& described, const Profile& profile);

}  // namespace hlofarm
