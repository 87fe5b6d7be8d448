// Applies the updates of a scatter from many GPU threads at once.
#pragma once

#include "backends/llvm/code_builder.h"

namespace hlofarm::backends {

// One update of a scatter, for each lane.
struct ScatterUpdate {
  Coordinates at;  // Its place among the updates.
  Index destination;
  llvm::Value* in_bounds = nullptr;  // It is the same for all lanes, and null if it always holds.
};

// Replaces the element at each destination by the scalar `body` of it and the update, which `value_of` emits. If there
// are several, the body must be associative, and successive ones with the same destination are combined first.
// Only a sum of f32 may have neighbouring lanes. There must then be 2 or 4, at an aligned run in global memory, on
// sm_90 or later.
void UpdateAtomically(CodeBuilder& code, const Computation& body, const KernelBuffer& target,
                      std::span<const ScatterUpdate> updates,
                      const std::function<Element(const ScatterUpdate&)>& value_of);

// Emits `critical` so that no two threads with the same index run it at once, and each sees the stores of the last.
void WithLock(CodeBuilder& code, const Index& index, const std::function<void()>& critical);

}  // namespace hlofarm::backends
