// Checks the results of a whole algorithm, which the sampled reference cannot evaluate. Each check tests the definition
// of its op on a few rows or matrices, at a small part of the op's own cost, and shares no code with a back end.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "autotune/checking/inputs.h"
#include "autotune/checking/results.h"

namespace hlofarm::autotune {

// All of these take a computation that is one algorithm.

// Gives a reason for a sort whose comparator does not settle the result, for example.
std::optional<std::string> WhyAlgorithmIsNotChecked(const compiler::Computation& computation);

// Returns what each operand repeats. The operands are valid and well conditioned, such as a positive definite matrix
// for a cholesky, and those of a sort have ties, infinities and signed zeros.
std::vector<Tensor> PeriodsOfAlgorithm(const compiler::Computation& computation);

// Describes the first thing that the results get wrong, if there is one.
absl::StatusOr<std::optional<std::string>> FindAlgorithmFault(const compiler::Computation& computation,
                                                              options::DeviceKind device, const SeededInputs& inputs,
                                                              const DeviceResults& results);

}  // namespace hlofarm::autotune
