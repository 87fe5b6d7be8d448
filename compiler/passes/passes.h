// The passes. Each takes a verified computation and returns one with the same results and effects, in bodies too.
#pragma once

#include <functional>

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
  // Whether ops with the trait kAlgorithm are expanded like other composite ops, and not left to back ends.
  bool expands_algorithms = false;
};

// Whether convolutions of this type stay convolutions, so that a GPU's library can be offered each of them.
inline bool LeavesConvolutionsWhole(const PassOptions& options, Type type) {
  return options.sm > 0 && IsFloat(type) && type != Type::kF64;
}

// Replaces each call by its body.
Computation InlineCalls(const Computation& computation);

// Keeps only the parameters, the instructions with effects, and whatever those or the results depend on.
Computation RemoveDeadCode(const Computation& computation);

// Rewrites every op with the trait kComposite, in bodies too, in terms of the others. Complex values remain,
// with the ops real, imag and complex. Expects no calls and makes none. An algorithm may stay whole, for a back end.
Computation ExpandComposites(const Computation& computation, const PassOptions& options = {.expands_algorithms = true});

// Rewrites every complex value, in bodies too, as two real ones. A complex parameter or result of this computation
// itself keeps its bytes: c64[dims...] becomes f32[dims..., 2]. Expects ExpandComposites to have run.
Computation SplitComplex(const Computation& computation);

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

// Cuts a canonical dot with very many terms into a batch of shorter ones, and sums their results. One long sum would
// lose accuracy, and would occupy few threads.
//   before:  y = f32[8,8] dot(f32[8,1048576] a, f32[1048576,8] b)
//   after:   p = f32[2048,8,8] dot(f32[2048,8,512] a', f32[2048,512,8] b')   y = f32[8,8] reduce(p), dimensions={0}
// A dot of two vectors becomes a multiply and a reduction.
Computation SplitLongDots(const Computation& computation, const PassOptions& options);

// A library adds all the terms of a convolution's element in one running sum, which loses accuracy if they are many.
// Whether a canonical convolution or input's gradient has at most kMaxRunningSum terms, or can be cut to that.
bool HasShortSumsOnceSplit(const Computation& computation, const Instruction& convolution);

// Cuts each convolution for which `applies` is true along the features that it sums over.
//   before:  y = convolution(x, w)
//   after:   y = convolution(x[..., :96], w[..., :96, :]) + convolution(x[..., 96:], w[..., 96:, :])
Computation SplitLongConvolutions(const Computation& computation,
                                  const std::function<bool(const Instruction&)>& applies);

// Makes sums of narrow floats accumulate in f32, and cuts a long reduction with few results into stages, in order.
// An argmax or argmin, as JAX writes it, gets a body that its indices make commutative.
Computation SplitReductions(const Computation& computation, const PassOptions& options);

// Rewrites bitcasts that change the width as shifts, and concatenations of many pieces as updates in place.
Computation LowerDataMovement(const Computation& computation);

// Computes an element-wise value again for its distant readers, if its inputs are still in memory then. A backward pass
// thus keeps one array for an activation or a normalisation, and not each of their intermediate values.
//   before:  t = tanh(x)   y = dot(t + x, w)   ...   dx = dy * (1 - t * t) + x
//   after:   t = tanh(x)   y = dot(t + x, w)   ...   u = tanh(x)   dx = dy * (1 - u * u) + x
// A reader is distant once `min_contractions` dots or convolutions lie between. A value that such a dot reads is kept,
// since computing it again would take a kernel of its own. No later pass may merge equal instructions.
Computation RecomputeDistantValues(const Computation& computation, int min_contractions = 2);

// Refuses a scalar body, such as a reduction's, that is more than straight-line code on scalars.
absl::Status CheckScalarBodies(const Computation& computation);

}  // namespace hlofarm::compiler
