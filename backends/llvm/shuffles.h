#pragma once

#include "backends/llvm/code_builder.h"

namespace hlofarm::backends {

// Returns the vector whose lane i is element `source(i)` of all the `vectors` laid end to end.
template <typename Source>
Lanes Shuffle(CodeBuilder& code, const LanesList& vectors, const Source& source) {
  const int lanes = code.lanes();
  Lanes result = llvm::PoisonValue::get(vectors[0]->getType());
  for (int64_t part = 0; part < std::ssize(vectors); ++part) {
    llvm::SmallVector<int, 16> picked;
    bool is_used = false;
    for (int lane = 0; lane < lanes; ++lane) {
      const int64_t element = source(lane);
      is_used |= element / lanes == part;
      picked.push_back(element / lanes == part ? lanes + static_cast<int>(element % lanes) : lane);
    }
    if (is_used) result = code.ir.CreateShuffleVector(result, vectors[part], picked);
  }
  return result;
}

}  // namespace hlofarm::backends
