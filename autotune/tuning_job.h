// Decides what to measure: which computations of a model, which candidates of each, and which elements to check.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "autotune/candidates.h"
#include "autotune/checking/error_bounds.h"

namespace hlofarm::autotune {

// Returns the computations to tune, with the largest share of the estimated run time first. `program` calls `units` by
// index, as in a Partition. Those for which `is_decided` is set are never returned, but count in the shares.
std::vector<uint32_t> SelectForTuning(BackendList backends, const compiler::Computation& program,
                                      std::span<const backends::CompileUnit> units, const std::vector<bool>& is_decided,
                                      const options::CompileOptions& request);

// The expected value of one element of a result.
struct Sample {
  int result = 0;
  int64_t position = 0;
  ValueWithError expected;
  HF_FIELDS(Sample, result, position, expected);
};

// Samples of the results that a computation gives on its seeded inputs.
struct SampleSet {
  std::optional<int> nan_operand;  // The argument of SeededInputs.
  std::vector<Sample> samples;     // Empty for an algorithm, or if the reference cannot check the computation.
  HF_FIELDS(SampleSet, nan_operand, samples);
};

// Returns how many ops the reference may evaluate for one element.
inline int64_t MaxWorkPerSample(options::Effort effort) {
  return effort == options::Effort::kFull ? 50'000'000 : 20'000'000;
}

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
