// Orders a program's calls and gives every value its bytes.
#pragma once

#include <span>
#include <vector>

#include "artifact/artifact.h"
#include "compiler/fusion/kernel_shape.h"
#include "compiler/ir/computation.h"

namespace hlofarm {

// What linking needs to know about a routine.
struct Callee {
  Overwrites overwrites;
  int64_t scratch_bytes = 0;
};

struct LinkedCall {
  const Instruction* instruction = nullptr;
  int64_t live_bytes = 0;  // Of the arena, while it runs.
};

struct LinkedProgram {
  std::vector<Step> steps;
  int64_t scratch_bytes = 0;
  std::vector<LinkedCall> calls;  // In the order of the steps.
};

// `program` is in the form of Partition::program. A value is computed where it is finally wanted, and loop state is
// updated in place, wherever that is safe; otherwise a copy is inserted. Only donated arguments are written.
LinkedProgram LinkProgram(const Computation& program, std::span<const Callee> callees,
                          std::span<const Donation> donations, int64_t alignment);

}  // namespace hlofarm
