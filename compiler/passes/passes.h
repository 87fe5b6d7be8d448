// The passes. Each takes a verified computation and returns one with the same results and effects, in bodies too.
#pragma once

#include "base/status.h"
#include "compiler/ir/computation.h"

namespace hlofarm::compiler {

// The few facts about the target that passes depend on.
struct PassOptions {
  // Whether there are tens of thousands of threads, so that a reduction must be cut finely to occupy them.
  bool massively_parallel = false;
  // Whether dots of bf16 and f16 are faster than those of f32.
  bool fast_narrow_dots = false;
  bool highest_precision = false;
  int sm = 0;  // The compute capability of a GPU, or 0 for a CPU.
};

// Whether convolutions of this type stay convolutions, so that a GPU's library can be offered each of them.
inline bool LeavesConvolutionsWhole(const PassOptions& options, Type type) {
  return options.sm > 0 && IsFloat(type) && type != Type::kF64;
}

// Replaces each call by its body.
Computation InlineCalls(const Computation& computation);

// Keeps only the parameters, the instructions with effects, and whatever those or the results depend on.
Computation RemoveDeadCode(const Computation& computation);

// Applies algebraic rules, folds small constants and merges common subexpressions in one sweep; see simplifier.h.
// Afterwards an empty operand is a constant or a parameter, and only a gather or an opaque call computes from one.
Computation Simplify(const Computation& computation);

// Removes optimization barriers. They are not needed once no later pass merges equal instructions.
Computation RemoveBarriers(const Computation& computation);

// Leaves only channels-last convolutions with one to three spatial dimensions, and no base dilation, negative padding,
// reversal or batch groups. Unless convolutions are left whole, one that is equivalent to a dot, such as a 1x1, becomes
// that dot.
Computation CanonicalizeConvolutions(const Computation& computation, const PassOptions& options);

// On a GPU, marks the convolutions that are gradients of another. It runs before CanonicalizeConvolutions.
//   before:  r = reverse(w)   dx = convolution(dy, r), window={size=3 pad=2_1 lhs_dilate=2}
//   after:   dx = convolution(dy, w), window={size=3 stride=2 pad=0_1}, gradient_of=input
// One whose window is larger than its result, or that has batch groups, is taken for a filter's gradient.
Computation RecognizeConvolutionGradients(const Computation& computation, const PassOptions& options);

// On a GPU, leaves each canonical convolution with equal padding on both sides. The rest of the padding is added to the
// input with a pad, or sliced off the gradient of a larger input.
Computation LegalizeConvolutionPadding(const Computation& computation, const PassOptions& options);

// Turns a dot that contracts nothing, or only dimensions of size 1, into a multiply.
Computation MultiplyWithoutContracting(const Computation& computation);

// Moves transposes past element-wise ops, where they meet and cancel. With t = transpose(x):
//   before:  y = maximum(t, broadcast(zero))   z = transpose(y)
//   after:   z = maximum(x, broadcast(zero))
// A transpose of a dot stays where it is, because the dot can write its result that way at no cost.
Computation SinkTransposes(const Computation& computation);

// Leaves only dots of the form [batch..., m, k] x [batch..., k, n], with operands of one type and no algorithm,
// except that on a GPU an f8 algorithm stays, as a permission. Refuses an algorithm that the target cannot honour.
absl::StatusOr<Computation> CanonicalizeDots(const Computation& computation, const PassOptions& options);

// Makes sums of narrow floats accumulate in f32, and cuts a long reduction with few results into stages, in order.
// An argmax or argmin, as JAX writes it, gets a body that its indices make commutative.
Computation SplitReductions(const Computation& computation, const PassOptions& options);

// Rewrites bitcasts that change the width as shifts, and concatenations of many pieces as updates in place.
Computation LowerDataMovement(const Computation& computation);

// Refuses a scalar body, such as a reduction's, that is more than straight-line code on scalars.
absl::Status CheckScalarBodies(const Computation& computation);

}  // namespace hlofarm::compiler
