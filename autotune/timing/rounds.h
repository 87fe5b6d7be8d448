// Times checked candidates in rounds and selects the winner. Taking turns spreads a slow spell of the machine over all
// of them. This code has no clock and no device of its own.
#pragma once

#include <functional>
#include <vector>

#include "base/status.h"
#include "options/compile_options.h"

namespace hlofarm::autotune {

// All that the selection knows about one candidate.
struct CandidateTimes {
  double first_seconds = 0;  // The time of the run that was checked, which may include setting up.
  int64_t scratch_bytes = 0;
  bool preferred = false;
  std::vector<double> seconds;  // The times of its timed runs, the shortest first.

  // Noise only ever adds time, so the shortest run is the steadiest measure.
  double best() const { return seconds.empty() ? first_seconds : seconds[0]; }
};

// Says how long timing goes on, and when a slow candidate is dropped.
struct TimingRules {
  int min_rounds = 2;
  int max_rounds = 2;
  double budget_seconds = 0;  // After `min_rounds`, no round starts once the runs add up to this.
  int first_drop_round = 1;   // No candidate that is timed is dropped before this round.
  double slack = 0;        // After round r, a candidate is dropped if it takes 1 + slack / r times the fastest's time.
  double tie_seconds = 0;  // Among the candidates this close to the fastest, the one with the least scratch wins.

  static TimingRules For(options::Effort effort, options::DeviceKind device);
};

// Returns the winner's index, after calling `time` for each run. If any candidate is preferred, only those can win. The
// first that can win is the default, which keeps its place unless another beats it twice.
absl::StatusOr<size_t> TimeAndSelect(std::vector<CandidateTimes>& candidates, const TimingRules& rules,
                                     const std::function<absl::StatusOr<double>(size_t)>& time);

}  // namespace hlofarm::autotune
