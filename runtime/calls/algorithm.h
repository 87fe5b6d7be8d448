// The algorithms of a GPU's libraries. An untuned step takes the library's suggestion of some rank, which only the
// device can resolve. A tuned step names the algorithm that was checked, in numbers that belong to that library's
// version.
#pragma once

#include <vector>

#include "artifact/artifact.h"

namespace hlofarm {

// For cuDNN, the engine and then each knob with its value. For cuBLASLt, the way that a batch is cut into calls, and
// then the nine attributes of the algorithm of each distinct call.
using Algorithm = std::vector<int64_t>;

// Where a step keeps its choice.
struct AlgorithmChoice {
  const RoutineStep* step;
  int* rank;
  Algorithm* algorithm;
};

// One for each library call of a routine for a GPU, in order.
inline std::vector<AlgorithmChoice> AlgorithmChoicesOf(Routine& routine) {
  std::vector<AlgorithmChoice> choices;
  for (RoutineStep& step : routine.steps) {
    if (auto* matmul = std::get_if<MatmulStep>(&step)) choices.push_back({&step, &matmul->rank, &matmul->algorithm});
    if (auto* graph = std::get_if<GraphStep>(&step)) choices.push_back({&step, &graph->rank, &graph->algorithm});
  }
  return choices;
}

}  // namespace hlofarm
