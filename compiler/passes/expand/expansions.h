// The expansions, which write each composite op in terms of the others. Each may assume that bodies have been expanded
// already, and that some result has elements.
#pragma once

#include "compiler/passes/expand/expr.h"

namespace hlofarm::compiler::expand {

// scalar_bodies.cc
// Whether the body is element-wise ops on scalars and nothing else.
bool IsStraightLine(const Computation& body);
// Returns the body in that form, with branches turned into selects, or null if it has no such form.
Body Straightened(const Body& body);
// Applies any scalar body to each element of arrays of equal dimensions.
Exprs Map(const Computation& body, const Exprs& arguments);
// These serve bodies that cannot be straightened, with loops that call them once for each element.
Exprs ReduceInLoop(const Instruction& op, const Exprs& operands);
Exprs ScatterInLoop(const Instruction& op, const Exprs& operands);

// special_functions.cc: all but NextAfter are for f32 and f64.
Expr BesselI1e(Expr x);
Expr Digamma(Expr x);
Expr ErfInv(Expr x);
Expr NextAfter(Expr from, Expr toward);
Expr Polygamma(Expr n, Expr x);
Expr Zeta(Expr s, Expr q);

// running_totals.cc
// Folds each element with all before it along `dim` or, if `backward`, with all after it. The body must be associative.
// It need not commute or have an identity.
Exprs RunningTotals(const Computation& body, const Exprs& inputs, int64_t dim, bool backward);

// reduce_window.cc
Exprs ReduceWindow(const Body& body, Exprs inputs, const Exprs& initial, const std::vector<WindowDim>& window);

// select_and_scatter.cc
Expr SelectAndScatter(const Instruction& op, Expr x, Expr source, Expr initial);

// sorting.cc
Exprs Sort(const Computation& comparator, const Exprs& operands, int64_t dim);
Exprs TopK(Expr x, int64_t k, bool largest);

// batch_norm.cc
Exprs BatchNormGrad(const BatchNormAttr& attr, const Exprs& operands);
Expr BatchNormInference(const BatchNormAttr& attr, const Exprs& operands);
Exprs BatchNormTraining(const BatchNormAttr& attr, const Exprs& operands);

// linear_algebra.cc and reflectors.cc: on batches of matrices. matrices.h describes those, and declares the other ops.
Expr Cholesky(const CholeskyAttr& attr, Expr a);
Expr HouseholderProduct(Expr reflectors, Expr taus);
Exprs Lu(Expr a);
Exprs Qr(Expr a);
Expr TriangularSolve(const TriangularSolveAttr& attr, Expr a, Expr b);

// complex_math.cc: on pairs of f32 or f64 arrays.
// A complex array as its real and imaginary parts.
struct Parts {
  Expr re;
  Expr im;
};
// Applies an element-wise op with a complex result, other than convert, complex, select and clamp. An op with a single
// operand ignores the second.
Parts ComplexArithmetic(Opcode opcode, Parts a, Parts b);
Expr Magnitude(Parts z);
// Compares by real part, and then by imaginary part.
Expr Compare(Direction direction, Parts a, Parts b);
Parts Select(Expr condition, Parts if_true, Parts if_false);

// fft.cc
Expr Fft(const FftAttr& attr, Expr x);

// attention.cc: the op or its gradient.
Exprs Attention(const Instruction& op, const Exprs& operands);

// grouped_dot.cc
Expr GroupedDot(const Instruction& op, Expr lhs, Expr rhs, Expr ends);

// random_bits.cc
Exprs RandomBits(RngAlgorithm algorithm, Expr state, const Shape& shape);

}  // namespace hlofarm::compiler::expand
