// The elements of constants.
#pragma once

#include <string_view>

#include "base/tensor.h"
#include "compiler/import/scanner.h"

namespace hlofarm::text {

// Reads the inside of HLO's constant(...) or MLIR's dense<...>. MLIR may write one element for all, which gives
// a scalar.
Tensor ReadLiteral(std::string_view text, Syntax syntax, const Shape& shape);

// Reads little-endian elements from hex digits. One element for all gives a scalar.
Tensor ReadHexLiteral(std::string_view digits, const Shape& shape);

// The inside of HLO's constant(...), exact to the bit.
void AppendLiteral(std::string& text, const Tensor& tensor);

}  // namespace hlofarm::text
