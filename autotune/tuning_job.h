#pragma once

#include <optional>
#include <string>
#include <vector>

#include "autotune/candidates.h"
#include "autotune/checking/samples.h"

namespace hlofarm::autotune {

// All that measuring one computation needs, beside its built candidates. Making it needs no device.
struct TuningJob {
  backends::CompileUnit unit;
  options::Effort effort = options::Effort::kFast;
  std::vector<CandidateName> candidates;  // The default comes first.
  // These are too slow to be worth building, unless all the candidates are rejected.
  std::vector<CandidateName> fallbacks;
  SampleSet expected;
  std::string untuned;  // Says why nothing can be measured, if so. The default is then the only candidate.
  HF_FIELDS_WITHOUT_EQUALITY(unit.options, unit.computation, effort, candidates, fallbacks, expected, untuned)
};

// Starts a job by listing the candidates that are worth measuring at this effort.
TuningJob ListCandidates(BackendList backends, backends::CompileUnit unit, options::Effort effort);

// Completes the job with samples of the right results, or with the reason that it cannot be measured.
void AddExpectedResults(TuningJob& job);

}  // namespace hlofarm::autotune
