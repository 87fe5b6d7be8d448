// Reads the elements of constants.
#pragma once

#include <string_view>

#include "base/tensor.h"
#include "compiler/import/scanner.h"

namespace hlofarm::compiler::text {

// Reads the inside of HLO's constant(...) or MLIR's dense<...>. If MLIR writes one element for all, it returns a
// scalar.
Tensor ReadLiteral(std::string_view text, Syntax syntax, const Shape& shape);

// Reads little-endian elements from hex digits. If there is one element for all, it returns a scalar.
Tensor ReadHexLiteral(std::string_view digits, const Shape& shape);

}  // namespace hlofarm::compiler::text
