// Decides what to measure: which computations of a model, and which candidates of each.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "autotune/candidates.h"
#include "autotune/checking/samples.h"

namespace hlofarm::autotune {

// Returns the computations to tune, with the largest share of the estimated run time first. `program` calls `units` by
// index, as in a Partition. Those for which `is_decided` is set are never returned, but count in the shares.
std::vector<uint32_t> SelectForTuning(BackendList backends, const compiler::Computation& program,
                                      std::span<const backends::CompileUnit> units, const std::vector<bool>& is_decided,
                                      const options::CompileOptions& request);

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
