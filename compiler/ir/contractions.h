// Rewrites of a dot or a convolution as other ops, for the passes and for back ends that lack one of the two.
#pragma once

#include "compiler/ir/builder.h"

namespace hlofarm::compiler {

inline bool IsContraction(Opcode opcode) { return opcode == Opcode::kDot || opcode == Opcode::kConvolution; }

// Returns the type that sums of `type` accumulate in.
inline Type AccumulatorOf(Type type) { return IsNarrowFloat(type) ? Type::kF32 : type; }

// The types that a contraction computes in. Operands of bf16 or f16 give that type or f32; otherwise the two are equal.
struct ContractionTypes {
  Type operands;
  Type result;
};
ContractionTypes ChooseContractionTypes(Type lhs, Type rhs, Type result);

// Adds the matmul [batch..., m, k] x [batch..., k, n].
Value AddMatmul(Builder& builder, Value lhs, Value rhs, Type result, Precision precision,
                DotAlgorithm algorithm = DotAlgorithm::kUnset);

// Applies the base dilation and any negative padding to a channels-last input, and removes them from `window`.
Value PadExplicitly(Builder& builder, Value input, std::vector<WindowDim>& window);

// Turns a channels-last filter from the one for a convolution into the one for its input's gradient, or back.
Value SwapFilterFeatures(Builder& builder, Value filter, int64_t groups);

// Whether each output pixel depends on the input pixel in its own place alone, as in a 1x1 convolution.
bool IsPointwise(const ConvolutionAttr& attr);

// Adds a channels-last convolution of any kind as a matmul of its input's windows.
Value ConvolutionAsDot(Builder& builder, const Instruction& convolution);

// The functions below take a computation whose dots and convolutions are canonical.
Computation ConvolutionsToDots(const Computation& computation);
// Makes dots and convolutions of narrow floats give f32, which is then converted. Their operands become f32 too, except
// for a dot's right operand if `keep_rhs` is set.
Computation WidenContractions(const Computation& computation, bool keep_rhs = false);
// Turns each dot into a multiply and a reduction, which fuse into one loop nest. Vector lanes then run along the
// result's rows or, with `along_sums`, along the terms of each sum.
Computation DotsToReductions(const Computation& computation, bool along_sums = false);

}  // namespace hlofarm::compiler
