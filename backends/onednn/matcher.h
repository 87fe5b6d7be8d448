#pragma once

#include <algorithm>

#include "backends/library_calls.h"
#include "base/summation.h"
#include "compiler/fusion/library_fusion.h"
#include "options/target.h"

namespace hlofarm::backends {

// Matches oneDNN's fusions, which are one matmul or convolution primitive with a short chain of post-ops.
class OneDnnMatcher final : public compiler::LibraryMatcher {
 public:
  explicit OneDnnMatcher(const options::Target& target);

  Traits traits() const override {
    return {.kind = "post-ops", .prefix = "onednn_", .fusion_roots = options::kRootAtDots};
  }
  bool SupportsOp(Opcode opcode) const override;
  std::optional<std::string> Refuses(const Computation& computation, Value value) const override;
  bool MayAbsorb(const Computation& computation, const compiler::LibraryFusion& fusion, Value value) const override;
  Type OutputType(const Instruction& /*instruction*/) const override { return Type::kF32; }

 private:
  bool has_bf16_;
};

// Returns the element-wise ops in the body of a library call.
std::vector<runtime::EpilogueOp> PostOpsOf(const Computation& body);

// Whether the matmul primitive is fast for this matmul. For any other, it runs its slow reference code.
inline bool SuitsPrimitive(const runtime::Gemm& gemm) { return gemm.batch.empty() && gemm.IsDense(); }
// Whether the primitive's running sums could exceed kMaxRunningSum terms, as they do with AVX-512 or a vector operand.
inline bool PrimitiveDrifts(const runtime::Gemm& gemm) {
  return gemm.lhs.type == Type::kF32 && gemm.k > kMaxRunningSum;
}

}  // namespace hlofarm::backends
