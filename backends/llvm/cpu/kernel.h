#pragma once

#include <functional>
#include <vector>

#include "artifact/artifact.h"
#include "backends/llvm/code_builder.h"

namespace hlofarm::backends {

// The parts that all CPU kernels share: the entry point, the arguments, and the loop over a range of work items. It
// owns the LLVM module.
class CpuFunction {
 public:
  CpuFunction(const options::Target& target, size_t arguments, int lanes, bool wide_indices);

  CodeBuilder& code() { return code_; }
  const std::vector<llvm::Value*>& addresses() const { return addresses_; }

  // Emits the loop around `emit_item` and generates machine code. `operations` estimates the scalar operations of all
  // items together, counting idle lanes.
  absl::StatusOr<artifact::CpuKernel> Finish(int64_t items, double operations,
                                             const std::function<void(const Index&)>& emit_item);

 private:
  const options::Target& target_;
  llvm::LLVMContext context_;
  llvm::Module module_;
  llvm::Function* function_;
  CodeBuilder code_;
  std::vector<llvm::Value*> addresses_;
};

}  // namespace hlofarm::backends
