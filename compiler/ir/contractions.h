// Ways to spell a dot or a convolution in other ops, for the passes and for back ends that lack one.
#pragma once

#include "compiler/ir/builder.h"

namespace hlofarm {

inline bool IsContraction(Opcode opcode) { return opcode == Opcode::kDot || opcode == Opcode::kConvolution; }

// The type that sums of `type` accumulate in.
inline Type AccumulatorOf(Type type) { return IsNarrowFloat(type) ? Type::kF32 : type; }

// The types that a contraction is carried out in: bf16 or f16 giving the same or f32, or else one type throughout.
struct ContractionTypes {
  Type operands;
  Type result;
};
ContractionTypes ChooseContractionTypes(Type lhs, Type rhs, Type result);

// [batch..., m, k] x [batch..., k, n].
Value MatrixProduct(Builder& builder, Value lhs, Value rhs, Type result, Precision precision,
                    DotAlgorithm algorithm = DotAlgorithm::kUnset);

// Applies the base dilation and any negative padding to a channels-last input itself, and takes them out of `window`.
Value PadExplicitly(Builder& builder, Value input, std::vector<WindowDim>& window);

// Turns a channels-last filter from the one for a convolution into the one for its input's gradient, or back.
Value SwapFilterFeatures(Builder& builder, Value filter, int64_t groups);

// Whether each output pixel depends on the input pixel in its own place alone, as in a 1x1 convolution.
bool IsPointwise(const ConvolutionAttr& attr);

// A channels-last convolution of any kind as a matrix product of its input's windows.
Value ConvolutionAsDot(Builder& builder, const Instruction& convolution);

// These take a region, whose dots and convolutions are canonical.
Computation ConvolutionsToDots(const Computation& region);
// Dots and convolutions of narrow floats give f32, which is then converted. Their operands become f32 too, except a
// dot's right one with `keep_rhs`.
Computation WidenContractions(const Computation& region, bool keep_rhs = false);
// Each dot becomes a reduction of products, which fuse into one loop nest. Vector lanes then run along the result's
// rows or, with `along_sums`, along the terms of each sum.
Computation DotsToReductions(const Computation& region, bool along_sums = false);

}  // namespace hlofarm
