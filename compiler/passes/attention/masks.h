// Takes the mask out of a score, so that a kernel can skip what it hides. A row with no visible key keeps its result.
#pragma once

#include <optional>

#include "compiler/passes/attention/bands.h"

namespace hlofarm::compiler::attention {

// The keys that a query sees, and the score of the others.
struct Mask {
  Values conjuncts;  // A key is visible if all of these hold.
  Band band;
  Values rest;  // These are the conjuncts that the band does not express.
  double hidden_score = 0;
  bool may_hide_rows = false;

  // Whether the weight of every hidden key is zero.
  bool HasZeroWeights() const;
};

// Returns nothing if the op cannot express the softmax's `where=`.
std::optional<Mask> SplitMask(Terms& terms, const Roles& roles, const Match& match);

}  // namespace hlofarm::compiler::attention
