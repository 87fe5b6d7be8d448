// Checks a computation's candidates on the device, times those that pass, and selects the winner.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "autotune/supervisor.h"
#include "autotune/tuning_job.h"
#include "base/stopwatch.h"

namespace hlofarm::autotune {

// A candidate as it was built, or the reason that it is already rejected.
using BuildOutcome = std::variant<backends::BuiltComputation, options::Refusal>;

// The result of measuring one tuning job.
struct Measurement {
  // Empty if every candidate was rejected. Its choice lacks `others`.
  std::optional<backends::BuiltComputation> winner;
  std::vector<options::Trial> others;
  std::vector<options::Refusal> rejections;
  int64_t timed = 0;  // How many candidates passed their checks.
  std::vector<Timing> timings;
};

// `builds` are in the order of the job's candidates.
absl::StatusOr<Measurement> MeasureCandidates(const TuningJob& job, std::vector<BuildOutcome> builds,
                                              Supervisor& supervisor);

}  // namespace hlofarm::autotune
