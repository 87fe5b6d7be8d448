// What every CPU kernel has: its entry point, its arguments, and the loop over a range of work items.
#pragma once

#include <functional>
#include <vector>

#include "backends/llvm/code.h"
#include "llvm/IR/Module.h"
#include "options/target.h"

namespace hlofarm {

class CpuFunction {
 public:
  CpuFunction(const Target& target, size_t arguments, int lanes, bool wide_indices);

  Code& code() { return code_; }
  const std::vector<llvm::Value*>& addresses() const { return addresses_; }

  // `operations` is a rough count of the ops on elements that all items take, with full vectors.
  absl::StatusOr<CpuKernel> Finish(int64_t items, double operations,
                                   const std::function<void(const Index&)>& emit_item);

 private:
  const Target& target_;
  llvm::LLVMContext context_;
  llvm::Module module_;
  llvm::Function* function_;
  Code code_;
  std::vector<llvm::Value*> addresses_;
};

}  // namespace hlofarm
