// Finds the gradient of a softmax within the terms of a backward pass.
#pragma once

#include <optional>

#include "compiler/passes/attention/polynomials.h"

namespace hlofarm::compiler::attention {

// Returns softmax * (d_weight - sum(softmax * d_weight)).
Polynomial ScoreGradient(Polynomials& polynomials, const Polynomial& softmax, const Polynomial& d_weight);

// Rewrites a term as a linear function of `symbol`, which stands for `gradient`, with plain coefficients. It is then
// zero wherever a weight is. Returns nothing for any other term.
std::optional<Term> AsFunctionOfGradient(Terms& terms, Polynomials& polynomials, Term term, const Polynomial& gradient,
                                         Term symbol);

}  // namespace hlofarm::compiler::attention
