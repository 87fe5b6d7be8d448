// The state of the sweep that forms groups (see groups.cc), and the decisions that it takes from other files.
#pragma once

#include <vector>

#include "compiler/cost/cost_model.h"
#include "compiler/fusion/value_facts.h"
#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// This bounds a kernel's compile time, and the depth of every recursion over its body.
inline constexpr int kMaxKernelSize = 192;
// Each reduction in a nest may read the next one's results more than once, so the work could grow exponentially.
inline constexpr int kMaxNestedLoops = 2;

// Describes how a kernel reads a value. Path 0 means in step with the kernel's own loop: iteration i reads element i /
// k, for some k. Other paths are told apart by a hash of the ops on the way.
struct Access {
  uint64_t path = 0;
  bool repeats = false;  // Whether some elements are read many times, and not consecutively.
  int loops = 0;         // The loops of reductions around the read. Interleaving counts as one.
  bool is_strided =
      false;  // Whether a transpose has moved the last dimension, so that neighbouring lanes read far apart.
  friend auto operator<=>(const Access&, const Access&) = default;

  Access Through(Value op, bool repeating) const {
    return {(path * 0x9E3779B97F4A7C15 + op + 1) | uint64_t{1} << 63, repeats || repeating, loops, is_strided};
  }
};

// A read of a value by the kernel of a group.
struct Use {
  int group;
  Access access;
  friend auto operator<=>(const Use&, const Use&) = default;
};

// The iteration space and the size of a group's kernel so far. See KernelShape.
struct GrowingKernel {
  Value root = 0;
  int64_t count = 1;
  int64_t rows = 0;
  int size = 0;
  bool can_take_rows = true;
  bool transposes = false;  // Whether it moves the last dimension of an array of `count` elements.
};

// What the users of a value have asked of it so far.
struct Demand {
  absl::InlinedVector<Use, 2> uses;
  absl::InlinedVector<int, 2> readers;  // The groups that need it in memory.
  bool is_result = false;

  bool needs_memory() const { return is_result || !readers.empty(); }
  bool is_wanted() const { return needs_memory() || !uses.empty(); }
};

// The computation and the cost model must outlive it.
struct Sweep {
  const Computation& computation;
  const CostModel& costs;
  std::vector<ValueFacts> facts = SurveyValues(computation);
  std::vector<Demand> demands = std::vector<Demand>(computation.size());
  std::vector<GrowingKernel> kernels;  // There is one for each group.

  int64_t CountOf(Value value) const { return compiler::CountOf(computation, value); }
};

// Whether each kernel that uses the value should compute it for itself. The value's uses must be sorted.
bool IsClonable(const Sweep& sweep, Value value);

// Returns how a kernel reads an operand of a value, if it reads that value by `access`.
Access AccessToOperand(const Sweep& sweep, Value value, size_t slot, Access access);

}  // namespace hlofarm::compiler
