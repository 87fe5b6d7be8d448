#pragma once

#include <optional>
#include <string>

#include "autotune/candidate_runner.h"
#include "autotune/checking/reference.h"
#include "autotune/tuning_job.h"

namespace hlofarm::autotune {

// Checks candidates' results against samples from the reference. It also compares every element with that of a
// candidate that has passed, and where the two differ most, the reference decides which is wrong. The job and the
// inputs must outlive it. Not thread-safe.
class ResultChecker {
 public:
  ResultChecker(const TuningJob& job, const SeededInputs& inputs);

  // Adds samples where `results` differ most from `passed`, or still hold poison. The two may be the same.
  absl::Status SampleOutliers(CandidateRunner& runner, const DeviceResults& results, const DeviceResults& passed);
  // Describes the first sample that the results get wrong, if there is one.
  absl::StatusOr<std::optional<std::string>> FindMismatch(DeviceResults& results) const;

 private:
  const int64_t max_work_;
  Reference reference_;
  std::vector<Sample> samples_;
  std::vector<UsualDifference> usual_differences_;  // One for each result.
};

}  // namespace hlofarm::autotune
