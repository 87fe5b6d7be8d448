// Turns terms into the bodies of an attention op, and chooses the arrays that those read.
#pragma once

#include <vector>

#include "compiler/passes/attention/roles.h"

namespace hlofarm::compiler::attention {

// The bodies of one op, and the arrays of the program that are its extras.
struct Bodies {
  std::vector<Body> bodies;
  std::vector<View> extras;
};

// `results` has the terms of each body. Whatever depends on the product is computed in f32. A value of the program from
// `end` on is an extra only if nothing else can give its term.
Bodies WriteBodies(const Region& region, const Match& match, const Roles& roles, const std::vector<Values>& results,
                   Value end);

// Returns the dot's result over the product of the op's own q and k.
inline double ProductScale(const Match& match) { return *AsScalar(match.q.factor) * *AsScalar(match.k.factor); }

}  // namespace hlofarm::compiler::attention
