// Shows the results of a run, and compares them with the interpreter's.
#pragma once

#include <span>
#include <string>

#include "base/status.h"
#include "base/tensor.h"

namespace hlofarm::reports {

// Returns a line for each of the first few results, with its shape and first elements.
std::string ResultsText(std::span<const Tensor> results);

// Returns a line that says how well the results agree, or an error that names the worst element of each wrong one.
// Floats may have a relative error of `tolerance`, and all other values must be equal.
absl::StatusOr<std::string> CompareResults(std::span<const Tensor> actual, std::span<const Tensor> expected,
                                           double tolerance);

}  // namespace hlofarm::reports
