// The parts that all generated GPU kernels share.
#pragma once

#include <string>
#include <vector>

#include "artifact/artifact.h"
#include "backends/llvm/fusion_emitter.h"

namespace hlofarm::backends {

inline constexpr int64_t kWarpSize = 32;
inline constexpr int64_t kMaxBlockThreads = 1024;

// The entry point of a kernel, and its arguments. It owns the LLVM module.
class GpuFunction {
 public:
  GpuFunction(const options::Target& target, std::string name, size_t arguments, int lanes, bool wide_indices);

  CodeBuilder& code() { return code_; }
  const std::vector<llvm::Value*>& addresses() const { return addresses_; }

  // Ends the function and assembles it.
  absl::StatusOr<artifact::GpuKernel> Finish(int64_t blocks, int64_t threads);

 private:
  const options::Target& target_;
  std::string name_;
  llvm::LLVMContext context_;
  llvm::Module module_;
  llvm::Function* function_;
  CodeBuilder code_;
  std::vector<llvm::Value*> addresses_;
};

// Reads the number of the thread or of the block, which is below `size`.
Index ReadRegister(CodeBuilder& code, llvm::Intrinsic::ID intrinsic, int64_t size);
llvm::GlobalVariable* AddSharedMemory(CodeBuilder& code, llvm::Type* type);
// Waits for all threads of the block.
void AddBarrier(CodeBuilder& code);

// Emits a whole kernel's body for one block of `threads`, of which at most `max_team` share a row. Both are powers of
// two. If that is more than a warp, the block must have a team for every row.
void EmitInOneBlock(CodeBuilder& code, FusionEmitter& emitter, const IterationSpace& space, int64_t threads,
                    int64_t max_team);

}  // namespace hlofarm::backends
