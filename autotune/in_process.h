// Tuning without a farm, so a candidate that crashes takes the caller's process down.
#pragma once

#include "autotune/tuning_job.h"
#include "jobs/stages.h"

namespace hlofarm {

// Builds the contest's candidates, and then measures them.
absl::StatusOr<MeasureOutput> BuildAndMeasure(const Contest& contest);

}  // namespace hlofarm
