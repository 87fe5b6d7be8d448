// oneDNN's fusions: one matmul or convolution primitive, with a short chain of post-ops.
#pragma once

#include <algorithm>

#include "backends/library_calls.h"
#include "base/summation.h"
#include "compiler/fusion/library_fusion.h"
#include "options/target.h"

namespace hlofarm {

class OneDnnMatcher final : public LibraryMatcher {
 public:
  explicit OneDnnMatcher(const Target& target);

  Traits traits() const override { return {"post-ops", "onednn_", kStartAtDots}; }
  bool SupportsOp(Opcode opcode) const override;
  std::optional<std::string> Refuses(const Computation& computation, Value value) const override;
  bool MayAbsorb(const Computation& computation, const LibraryFusion& fusion, Value value) const override;
  Type OutputType(const Instruction& /*instruction*/) const override { return Type::kF32; }

 private:
  bool has_bf16_;
};

// The element-wise ops in the body of such a fusion.
std::vector<TailOp> PostOpsOf(const Computation& body);

// On any other product the primitive runs its slow reference code.
inline bool SuitsPrimitive(const Gemm& gemm) { return gemm.batch.empty() && gemm.IsDense(); }
// With AVX-512, or a vector, its running sums are longer than ours may be.
inline bool PrimitiveDrifts(const Gemm& gemm) { return gemm.lhs.type == Type::kF32 && gemm.k > kMaxRunningSum; }

}  // namespace hlofarm
