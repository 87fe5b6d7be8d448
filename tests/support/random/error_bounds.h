// Bounds how far compiled code may differ from the interpreter, element by element. Compiled code may keep narrow
// floats in f32, contract to FMA, reorder sums, lose the sign of a zero, flush subnormals, and miss a math function by
// a few ulp. Each op widens its operands' bounds accordingly. Where the result could go either way, as in a comparison
// of two values that are within their bounds of each other, the bound is infinite.
#pragma once

#include <complex>
#include <span>
#include <vector>

#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// An expected array, and the error that is allowed in each of its elements.
struct Estimate {
  Tensor value;  // This is what the interpreter gives.
  Tensor bound;  // It is an f64 array with the same dimensions.

  static Estimate Exact(Tensor value);
  std::span<const double> bounds() const;
  bool is_exact() const;
};

// Returns zero for equal values and for two NaNs. Otherwise the distance is infinite unless both are finite.
double Distance(std::complex<double> a, std::complex<double> b);

// Takes any instruction but a parameter or a get-result. The bounds hold for what the generator of random programs
// makes: matrices must be well conditioned, and a scalar body must not round, unless it is a plain sum.
std::vector<Estimate> EstimateInstruction(const Instruction& instruction, std::span<const Estimate> operands,
                                          bool allow_tf32);

}  // namespace hlofarm::compiler
