// Estimates the work that a generated kernel really does. CountWork gives the least that its results need, but a loop
// nest may compute a value many times, load it lane by lane, or leave most of the device idle.
#pragma once

#include <vector>

#include "compiler/cost/cost_model.h"

namespace hlofarm::compiler {

// How a kernel computes one value of its body.
struct Evaluations {
  double count = 0;     // The elements that it computes. One without a vector takes as long as a vector of them.
  double gathered = 0;  // Those of them for which neighbouring lanes do not read neighbouring elements.
};

// Returns an entry for each value of a kernel's body.
std::vector<Evaluations> CountEvaluations(const Computation& body, const CostModel& costs);

// A kernel that cannot occupy the device is charged for the work that the idle part could have done.
WorkCounts CountKernelWork(const Computation& body, const CostModel& costs);

}  // namespace hlofarm::compiler
