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
  Term visible_score = kNoValue;
  bool may_hide_rows = false;
  bool has_zero_weights = false;  // Whether the op itself gives every hidden key the weight 0.
  // Whether the program does so even in a row with no visible key. The dropout must then see to it.
  bool zeroes_hidden_keys = false;
};

// Returns nothing if it cannot tell which rows the program sets to zero.
std::optional<Mask> SplitMask(Region& region, const Roles& roles, const Match& match);

}  // namespace hlofarm::compiler::attention
