// Finds the two loops that the gradient of a scan has. The forward loop stacks values of each trip, and the backward
// loop reads them.
#pragma once

#include <map>
#include <vector>

#include "compiler/passes/attention/graph.h"

namespace hlofarm::compiler::attention {

// Two loops of one computation, and the stacks that nothing else reads.
struct ScanPair {
  Value forward = kNoValue;
  Value backward = kNoValue;
  int64_t trips = 0;
  // Each is the value of that loop's body that numbers the trip's layer in all stacks. It takes each number once.
  Value forward_index = kNoValue;
  Value backward_index = kNoValue;
  std::map<size_t, size_t> stacks;  // It gives the forward loop's slot for each such slot of the backward loop.
};

// Returns the first later loop that reads stacks of this one.
std::optional<ScanPair> FindScanPair(const Graph& graph, Value forward);

}  // namespace hlofarm::compiler::attention
