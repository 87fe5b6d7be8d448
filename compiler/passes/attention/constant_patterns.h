// Recovers the formulas of arrays that a program holds as constants, such as NumPy's arange and tril.
#pragma once

#include <optional>

#include "compiler/passes/attention/terms.h"

namespace hlofarm::compiler::attention {

// Returns a coordinate as an s32 term. Its dimension must fit that type.
Term IndexTerm(Terms& terms, const Coordinate& coordinate);

// Returns a term of positions for a constant that counts in even steps, or that is a matrix with one value on a band of
// diagonals and another elsewhere.
std::optional<Term> FormulaOfConstant(Terms& terms, const Tensor& constant, const Layout& layout);

}  // namespace hlofarm::compiler::attention
