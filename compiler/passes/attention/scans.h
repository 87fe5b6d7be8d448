#pragma once

#include <functional>
#include <optional>

#include "compiler/passes/attention/joint_trip.h"

namespace hlofarm::compiler::attention {

// Rewrites a joint trip and splits it, or returns nothing to keep the loops as they are.
using TripRewrite = std::function<std::optional<SplitTrip>(const JointTrip&)>;

// Offers `rewrite` the joint trip of each scan whose forward loop is `wanted`, and rebuilds both loops if it changes
// that.
//   before:  while { p = softmax(dot(q, k))  stack q, k, v, p }   while { the gradient from slices of q, k, v, p }
//   after:   while { attention(q, k, v)  stack q, k, v, its results }   while { attention-gradient of those slices }
// Returns nothing if no loop changes.
std::optional<Computation> RewriteScans(const Computation& computation,
                                        const std::function<bool(const Instruction&)>& wanted,
                                        const TripRewrite& rewrite);

}  // namespace hlofarm::compiler::attention
