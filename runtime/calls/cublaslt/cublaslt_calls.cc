// Checks cuBLASLt's calls, which needs no CUDA toolkit. cublaslt.cc binds them.
#include "runtime/calls/cublaslt/cublaslt_calls.h"

namespace hlofarm::runtime {

std::optional<CallInfo> CublasLtMatmul::Inspect(CallBounds& bounds) const {
  if (compute > MatmulCompute::kF64 || !workspace.Check(bounds)) return std::nullopt;
  std::optional<CallInfo> info = matmul.Inspect(bounds);
  if (info) info->uses_tf32 = compute == MatmulCompute::kTF32;
  return info;
}

}  // namespace hlofarm::runtime
