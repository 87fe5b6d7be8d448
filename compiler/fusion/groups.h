// Decides what fuses. fusion.cc turns the decision into calls.
#pragma once

#include <span>
#include <vector>

#include "compiler/cost/cost_model.h"
#include "compiler/fusion/matrix_views.h"
#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// The instructions that become one call. A cheap instruction may be a member of many groups. An op of control flow is a
// group too, with no members.
struct Group {
  std::vector<Value> outputs;  // An instruction with several results stands for them all.
  std::vector<Value> members;  // This is empty for a dot.
  Values sources;              // For an op that runs alone, these are the arrays in which it finds its operands.
  ViewedDot dot;               // This is set only for a dot.
};

// Returns the groups in the order in which they run. It takes time linear in the size of the computation.
// Each of the `stored` values starts a group, whatever it could have joined.
std::vector<Group> FormGroups(const Computation& computation, std::span<const Value> stored, const CostModel& costs);

}  // namespace hlofarm::compiler
