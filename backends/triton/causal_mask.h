// Proves that attention's scores are masked wherever the key comes after the query, however the mask is spelled.
#pragma once

#include <optional>

#include "backends/triton/attention.h"
#include "backends/triton/tile_indexing.h"

namespace hlofarm::backends::triton {

// Returns a bound on the first dot: if no element's magnitude exceeds it and none is NaN, every key after the query has
// a weight of exactly zero. Returns nothing if there is no causal mask. `position` is that of the score for `query` and
// `key`.
std::optional<double> LargestDotHiddenByCausalMask(IndexAlgebra& algebra, const Computation& body,
                                                   const Attention& attention, const Index& position,
                                                   const Index& query, const Index& key);

}  // namespace hlofarm::backends::triton
