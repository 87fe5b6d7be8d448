#pragma once

#include <functional>
#include <optional>

#include "compiler/ir/computation.h"

namespace hlofarm::compiler::attention {

// Returns a rewritten computation, or nothing if it has nothing to change.
using TripRewrite = std::function<std::optional<Computation>(const Computation&)>;

// Offers `rewrite` the joint trip of each scan whose forward loop is `wanted`, and rebuilds both loops if it changes
// that.
//   before:  while { p = softmax(dot(q, k))  stack q, k, v, p }   while { the gradient from slices of q, k, v, p }
//   after:   while { attention(q, k, v)  stack q, k, v, its results }   while { attention-gradient of those slices }
// Returns nothing if no loop changes.
std::optional<Computation> RewriteScans(const Computation& computation,
                                        const std::function<bool(const Instruction&)>& wanted,
                                        const TripRewrite& rewrite);

}  // namespace hlofarm::compiler::attention
