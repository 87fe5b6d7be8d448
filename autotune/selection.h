// Decides, for each region of a model, whether it is tuned, taken from the lock file, or left at its default.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "autotune/candidates.h"

namespace hlofarm {

// What `link` must know about a region that may reach it unmeasured.
struct Decision {
  std::optional<Choice> locked;
  std::string why_untuned;
  bool lacks_triton = false;  // It would have had a part in the tuning.
  HF_FIELDS(Decision, locked, why_untuned, lacks_triton);

  // Makes the choice of a built region say all that is known about it.
  void Complete(Choice& choice) const;
};

// A back end that was left out of a tuning stands in the choice as a trial with no config, so that a lock file keeps
// it. This makes it a refusal.
void StateAbsences(Routine& routine);

// Adds a warning for each back end that had candidates, all of which were rejected.
void WarnOfRejectedBackends(const Choice& choice, std::vector<std::string>& warnings);

struct Agenda {
  std::vector<Decision> decisions;
  std::vector<uint32_t> to_tune;  // The largest share of run time first.
};

// `program` is as in Partition, with one job for each region. Pins the jobs that the lock file decides.
absl::StatusOr<Agenda> PlanTuning(const Computation& program, DeviceKind device, const TuningOptions& options,
                                  std::vector<RegionJob>& jobs);

}  // namespace hlofarm
