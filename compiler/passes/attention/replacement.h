// Writes the code that takes the place of a match.
#pragma once

#include <optional>

#include "compiler/passes/attention/match.h"

namespace hlofarm::compiler::attention {

// The attention op gives this many results, and the gradient reads them all.
inline constexpr int kAttentionResults = 3;

// One op, with the code that lays out its operands and results. Its parameters are `inputs`, and its results are
// `replaced`. All of the former come before all of the latter.
struct Piece {
  Computation code;
  Values inputs;
  Values replaced;
};

// The forward piece also gives the op's own results, after the others. The gradient takes those as its first
// parameters.
struct Replacement {
  Piece forward;
  std::optional<Piece> gradient;
};

// Returns nothing if the ops cannot express the match, or would not pay.
std::optional<Replacement> WriteReplacement(Region& region, const Match& match);

}  // namespace hlofarm::compiler::attention
