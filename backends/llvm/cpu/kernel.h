#pragma once

#include <functional>
#include <vector>

#include "artifact/artifact.h"
#include "backends/llvm/fusion_emitter.h"

namespace hlofarm::backends {

// The parts that all CPU kernels share: the entry point, the arguments, and the loop over a range of work items. It
// owns the LLVM module.
class CpuFunction {
 public:
  CpuFunction(const options::Target& target, size_t arguments, int lanes, bool wide_indices);

  CodeBuilder& code() { return code_; }
  const std::vector<llvm::Value*>& addresses() const { return addresses_; }

  // Emits the loop around `emit_item` and generates machine code. `operations` estimates the scalar operations of all
  // items together, counting idle lanes. `optimize`, if set, gets the finished module first.
  absl::StatusOr<artifact::CpuKernel> Finish(int64_t items, double operations,
                                             const std::function<void(const Index&)>& emit_item,
                                             void (*optimize)(llvm::Module&) = nullptr);

 private:
  const options::Target& target_;
  llvm::LLVMContext context_;
  llvm::Module module_;
  llvm::Function* function_;
  CodeBuilder code_;
  std::vector<llvm::Value*> addresses_;
};

// How a kernel's body is divided into work items. An item is a row, or one block of a run.
struct CpuLoops {
  IterationSpace space;
  int lanes = 1;
  int64_t blocks = 1;  // The items in each run.

  int64_t items() const { return space.count / space.run * blocks; }
};

CpuLoops PlanCpuLoops(const Computation& body, int max_lanes);
// The builder must have the lanes and the indices of `loops`.
void EmitCpuItem(CodeBuilder& code, FusionEmitter& emitter, const CpuLoops& loops, const Index& item);

}  // namespace hlofarm::backends
