// The other ways to fuse a kernel. Fusion joins what is usually faster together, and a plan runs the same body as
// several kernels instead, so that the tuner can measure the choices that the cost model is unsure of.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "compiler/cost/cost_model.h"

namespace hlofarm::compiler {

// One way to split a kernel.
struct FusionPlan {
  std::string_view name;      // It says where the cuts are. Lock files store it.
  std::vector<Value> stored;  // The values that each end a kernel of their own.
  bool promising = false;     // Whether the cost model's error leaves room for it to win by enough for its memory.
};

// Lists the distinct plans for a kernel's body. At most one is promising, and none stores much more than the kernel's
// own operands and results take.
std::vector<FusionPlan> ListPlans(const Computation& body, const CostModel& costs);

// Fuses a kernel's body as Fuse does, but joins none of the `stored` values to its readers.
Computation FuseAndStore(const Computation& body, std::span<const Value> stored, const CostModel& costs);

}  // namespace hlofarm::compiler
