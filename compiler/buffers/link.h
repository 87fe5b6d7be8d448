// Buffer assignment: orders a program's calls, gives every value a buffer, and writes the steps.
#pragma once

#include <span>
#include <vector>

#include "artifact/artifact.h"
#include "compiler/fusion/fusion.h"
#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// What linking needs to know about a compiled computation.
struct Callee {
  Overwrites overwrites;
  int64_t scratch_bytes = 0;
};

// One call of a linked program. It points into the program that was linked.
struct LinkedCall {
  const Instruction* instruction = nullptr;
  int64_t live_bytes = 0;  // The bytes of the arena that are in use while it runs.
};

// The steps of a program, and the size of the arena that they need.
struct LinkedProgram {
  std::vector<artifact::Step> steps;
  int64_t scratch_bytes = 0;
  std::vector<LinkedCall> calls;  // These are in the order of the steps.
};

// Says whether the runtime will let independent steps overlap.
enum class StepOrder : uint8_t { kInTurn, kSideBySide };

// Links a program in the form of Partition::program. Where it is safe, a value is computed in its final place and loop
// state is updated in place. Otherwise a copy is inserted. Only donated arguments are written. A constant is named by
// its index and sized by its shape, so its bytes are not needed.
LinkedProgram LinkProgram(const Computation& program, std::span<const Callee> callees,
                          std::span<const Donation> donations, int64_t alignment, StepOrder order = StepOrder::kInTurn);

// Orders a computation's calls and control flow. It keeps the program's own order, except that a call which frees
// memory runs as early as it can, and one that would overwrite a value waits for that value's readers. Instructions
// with effects always keep their order among themselves.
// `replaces[i]` is the parameter whose buffer result i should end up in, or kNoValue.
std::vector<Value> Schedule(const Computation& computation, std::span<const Callee> callees,
                            std::span<const Value> replaces);

// The live range of a buffer, which needs its bytes from step `first` to step `last`, both included.
struct LiveRange {
  int64_t bytes = 0;
  int first = 0;
  int last = 0;
  int64_t offset = 0;
};

// Sets the offsets so that ranges that overlap in time do not overlap in space, and returns the arena's size.
int64_t PackArena(std::span<LiveRange> live_ranges, int64_t alignment);
// Does the same for steps that may run side by side. One that reuses another's bytes has to wait for it, so bytes stay
// idle for some steps after their range, wherever the arena has room to spare.
int64_t PackArenaLoosely(std::span<LiveRange> live_ranges, int64_t alignment);
// Returns the bytes in use at each step.
std::vector<int64_t> CountLiveBytes(std::span<const LiveRange> live_ranges);

}  // namespace hlofarm::compiler
