// Times checked candidates in turns, so that a slow spell of the machine falls on them all, and picks the winner.
// It has no clock and no device of its own.
#pragma once

#include <functional>
#include <vector>

#include "artifact/artifact.h"
#include "base/status.h"

namespace hlofarm {

struct CandidateTimes {
  double first_seconds = 0;  // Of the run that was checked, which may have been slowed by setting up.
  int64_t scratch_bytes = 0;
  bool preferred = false;
  std::vector<double> seconds;  // Of its timed runs, the shortest first.

  // Noise only ever adds time, so the shortest run is the steadiest measure.
  double best() const { return seconds.empty() ? first_seconds : seconds[0]; }
};

struct RaceRules {
  int least_rounds = 2;
  int most_rounds = 2;
  double seconds = 0;   // After the least rounds, no round starts once the runs add up to this.
  int first_cut = 1;    // No runner that is timed drops out before this round.
  double patience = 0;  // After round r, a runner drops out if it takes 1 + patience / r times as long as the leader.
  double tie_seconds = 0;  // Among runners this close to the fastest, the least scratch wins.

  static RaceRules For(Effort effort, DeviceKind device);
};

// Gives the winner's number. Only a preferred runner can win, if there is one. The first that can is the default,
// which keeps its place unless another beats it twice.
absl::StatusOr<size_t> Race(std::vector<CandidateTimes>& runners, const RaceRules& rules,
                            const std::function<absl::StatusOr<double>(size_t)>& time);

}  // namespace hlofarm
