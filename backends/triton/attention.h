// Recognises attention as models spell it out:
//   scores  = any element-wise function of dot(queries, keys), such as a scale, a mask, a bias or a cap
//   weights = exp(scores - max(scores)) / sum(exp(scores - max(scores)))
//   result  = dot(weights, values), where the weights may first be scaled or dropped
// Converts, reshapes and transposes may stand between the steps, and either dot may have its operands either way round.
#pragma once

#include <optional>

#include "backends/ir.h"

namespace hlofarm::backends::triton {

// The instructions of one attention block.
struct Attention {
  Value first_dot = compiler::kNoValue;
  Value scores = compiler::kNoValue;
  Value maximum = compiler::kNoValue;
  Value sum = compiler::kNoValue;
  Value weights = compiler::kNoValue;
  Value second_dot = compiler::kNoValue;
  int weights_side = 0;      // The operand of the second dot that the weights become.
  int64_t keys = 0;          // The length of a softmax row.
  bool has_factors = false;  // Whether the weights are multiplied by anything but a finite constant.
};

std::optional<Attention> FindAttention(const Computation& computation);

// Proves that the scores are masked wherever the key comes after the query, however the mask is spelled.
// Returns a bound on the first dot: if no element's magnitude exceeds it and none is NaN, every key after the query has
// a weight of exactly zero. Returns nothing if there is no causal mask. `position` is that of the score for `query` and
// `key`.
std::optional<double> LargestDotHiddenByCausalMask(IndexAlgebra& algebra, const Computation& body,
                                                   const Attention& attention, const Index& position,
                                                   const Index& query, const Index& key);

}  // namespace hlofarm::backends::triton
