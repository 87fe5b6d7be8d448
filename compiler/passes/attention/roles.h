// Decides which axes of a match are its batches, heads and queries. Many choices would be right. This one keeps a
// mask's diagonals visible, and follows the program's own order of axes, which saves transposes.
#pragma once

#include <array>
#include <optional>

#include "compiler/passes/attention/match.h"

namespace hlofarm::compiler::attention {

// The digits of each dimension of the op.
struct Roles {
  Digits batch;
  Digits key_head;
  Digits group;
  Digits query;
  Digits key;

  Digits head() const { return Concat(key_head, group); }
  Layout Scores() const { return {{batch}, {head()}, {query}, {key}}; }
  Layout Rows() const { return {{batch}, {head()}, {query}}; }
  Layout Queries(Digit features) const { return {{batch}, {query}, {head()}, {{features}}}; }
  Layout Keys(Digit features) const { return {{batch}, {key}, {key_head}, {{features}}}; }
  // Returns the smallest layout of rank 4 that has these axes and broadcasts to the scores.
  Layout Covering(Axes axes) const;
};

// Returns nothing if each query has values of its own.
std::optional<Roles> AssignRoles(const Region& region, const Match& match);

}  // namespace hlofarm::compiler::attention
