// The lowerings of the custom calls that stand for linear algebra or attention, and what they share.
#pragma once

#include "compiler/import/lowering/lowering.h"

namespace hlofarm::compiler::text {

enum class Layout : uint8_t { kRowMajor, kColumnMajor };

// linear_algebra_calls.cc: the routines of LAPACK and of NVIDIA's libraries.
// Returns null for any other target.
Lowering LinearAlgebraLowering(std::string_view target);
// A routine sees memory, so under any other layout it would work on the transposed matrices.
void RequireLayout(Op& op, Layout layout);

// attention_calls.cc: cuDNN's fused attention, whose targets start with this prefix.
inline constexpr std::string_view kAttentionCallPrefix = "__cudnn$fmha";
Values LowerAttentionCall(Op& op, std::string_view target);

// expanded_calls.cc: calls that become plain ops.
Values LowerBlockScaledDot(Op& op);
Values LowerCholeskyUpdate(Op& op);
Values LowerCsrProduct(Op& op);
Values LowerPivotsToPermutation(Op& op);
Values LowerSymmetricProduct(Op& op);

}  // namespace hlofarm::compiler::text
