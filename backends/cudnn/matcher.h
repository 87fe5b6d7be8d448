#pragma once

#include "backends/library_calls.h"
#include "compiler/fusion/library_fusion.h"

namespace hlofarm::backends {

// Matches cuDNN's fusions, which are one convolution or dot followed by a chain of element-wise ops.
class CudnnMatcher final : public compiler::LibraryMatcher {
 public:
  Traits traits() const override { return {.kind = "graph", .prefix = "cudnn_", .fusion_roots = options::kRootAtDots}; }
  bool SupportsOp(Opcode opcode) const override;
  std::optional<std::string> Refuses(const Computation& computation, Value value) const override;
  bool MayAbsorb(const Computation& computation, const compiler::LibraryFusion& fusion, Value value) const override;
};

bool HasConvolution(const Computation& computation);

// Finds the fusions that have an epilogue. In a computation with a convolution, dots are left out.
std::vector<compiler::LibraryFusion> FindCudnnFusions(const Computation& computation);

// Returns the epilogue in the body of a library call. It is empty for a bare contraction.
std::vector<runtime::EpilogueOp> CudnnEpilogueOf(const Computation& body);

}  // namespace hlofarm::backends
