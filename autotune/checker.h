// Holds candidates' results against the reference. Every element is also compared with that of a candidate that has
// passed, and wherever the two disagree most, the reference decides which is wrong.
#pragma once

#include <optional>
#include <string>

#include "autotune/harness.h"
#include "autotune/reference.h"
#include "autotune/tuning_job.h"

namespace hlofarm {

class Judge {
 public:
  Judge(const Contest& contest, const SeededInputs& inputs, int sm);

  // Adds samples where `results` stray from `passed` or still hold junk. The two may be the same.
  absl::Status SampleSuspects(Bench& bench, const Results& results, const Results& passed);
  // The first sample that the results miss.
  absl::StatusOr<std::optional<std::string>> FindFault(Results& results) const;

 private:
  const int64_t most_work_;
  Reference reference_;
  std::vector<Sample> samples_;
  std::vector<Tolerance> tolerances_;  // For each result.
};

}  // namespace hlofarm
