// What `match` hands to `measure`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "autotune/bounded.h"
#include "autotune/candidates.h"

namespace hlofarm {

// What one element of a region's results must be.
struct Sample {
  int result = 0;
  int64_t position = 0;
  Bounded expected;
  HF_FIELDS(Sample, result, position, expected);
};

struct Contest {
  RegionJob job;
  Effort effort = Effort::kFast;
  std::vector<RegionJob::Pin> candidates;  // The default first.
  std::optional<int> nan_operand;          // For SeededInputs.
  std::vector<Sample> samples;
  std::string untuned;  // Why nothing can be measured; then the default is the only candidate.
  // Too slow to be worth building, unless all the candidates are rejected.
  std::vector<RegionJob::Pin> fallbacks;
  HF_FIELDS_WITHOUT_EQUALITY(job, effort, candidates, nan_operand, samples, untuned, fallbacks)
};

// The ops that the reference may evaluate for one element.
inline int64_t MostWorkForSample(Effort effort) { return effort == Effort::kFull ? 50'000'000 : 20'000'000; }

}  // namespace hlofarm
