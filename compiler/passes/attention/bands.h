// Proves that a predicate keeps just the keys within some distance of their query.
#pragma once

#include <optional>

#include "compiler/passes/attention/roles.h"

namespace hlofarm::compiler::attention {

// A range of the key's number less the query's, with both ends.
struct Band {
  int64_t min_offset = 0;
  int64_t max_offset = 0;
};

inline Band WholeBand(const Roles& roles) { return {1 - SizeOf(roles.query), SizeOf(roles.key) - 1}; }

// Returns the part of `band` in which the predicate holds, if that is a band and is not empty.
std::optional<Band> NarrowBand(const Terms& terms, const Roles& roles, Band band, Term predicate);

}  // namespace hlofarm::compiler::attention
