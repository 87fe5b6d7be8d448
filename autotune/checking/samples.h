// Chooses the elements of a computation's results that every candidate is checked on.
#pragma once

#include <optional>
#include <vector>

#include "autotune/checking/error_bounds.h"
#include "options/compile_options.h"

namespace hlofarm::autotune {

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
  std::vector<Sample> samples;     // Empty if the reference cannot check the computation.
  HF_FIELDS(SampleSet, nan_operand, samples);
};

// `sm` is the target GPU's compute capability, or zero for a CPU.
SampleSet SampleResults(const compiler::Computation& computation, int sm, options::Effort effort);

// Returns how many ops the reference may evaluate for one element.
inline int64_t MaxWorkPerSample(options::Effort effort) {
  return effort == options::Effort::kFull ? 50'000'000 : 20'000'000;
}

}  // namespace hlofarm::autotune
