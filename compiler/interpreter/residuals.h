// Checks the results of linear algebra against its operands, since many are unique only up to sign or order.
#pragma once

#include <span>

#include "base/status.h"
#include "base/tensor.h"
#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// Checks residuals, orthogonality, order and structure for each matrix of any linear algebra op. It allows relative
// errors of a few roundings for each row. Values without their vectors are compared with the interpreter's, and results
// must be NaN or infinite where the interpreter's are, and nowhere else. The error names the matrix and the property.
absl::Status CheckResiduals(const Instruction& op, std::span<const Tensor> operands, std::span<const Tensor> results);

}  // namespace hlofarm::compiler
