// The external call that cuBLASLt serves on a GPU.
#pragma once

#include "runtime/calls/attributes.h"

namespace hlofarm::runtime {

// A matmul of floats, or of s8 into s32, for which `compute` means nothing. The call's Algorithm holds the way in which
// the batch is cut into calls of the library, and then the nine attributes of the algorithm of each distinct one.
struct CublasLtMatmul {
  static constexpr char kHandler[] = "cublaslt.matmul";
  MatmulAttributes matmul;
  MatmulCompute compute = MatmulCompute::kF32;
  Workspace workspace;
  HF_FIELDS(CublasLtMatmul, matmul, compute, workspace);

  std::optional<CallInfo> Inspect(CallBounds& bounds) const {
    if (compute > MatmulCompute::kF64 || !workspace.Check(bounds)) return std::nullopt;
    std::optional<CallInfo> info = matmul.Inspect(bounds);
    if (info) info->uses_tf32 = compute == MatmulCompute::kTF32;
    return info;
  }
  absl::StatusOr<Action> Bind(const artifact::ExternalCall& call, const CallSite& site) const;
};

// Opens this host's cuBLASLt and returns its name, such as "cuBLASLt 13.0.0".
absl::StatusOr<std::string> LocalCublasLt();

}  // namespace hlofarm::runtime
