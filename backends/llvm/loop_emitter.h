// Emits the steps of a fused loop, one after another, into one function.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "backends/llvm/code_builder.h"
#include "compiler/fusion/loops/loop_program.h"

namespace hlofarm::backends {

// Emits the control flow and finds the addresses. A target's subclass supplies the memory and the loops over elements.
// The constructor's arguments must outlive the emitter.
class LoopEmitter {
 public:
  // `arguments` are the addresses of the operands, the results and the scratch.
  LoopEmitter(CodeBuilder& code, const compiler::LoopProgram& program, std::span<llvm::Value* const> arguments)
      : code_(code), program_(program), arguments_(arguments) {}
  virtual ~LoopEmitter() = default;

  void EmitTile(const Index& tile);

 protected:
  // Returns the address of new memory that belongs to the thread or block.
  virtual llvm::Value* AllocateLocal(int64_t bytes) = 0;
  // `addresses` are those of the operands, then of the results.
  virtual void EmitPiece(const Computation& body, std::span<llvm::Value* const> addresses) = 0;
  virtual void EmitCopy(llvm::Value* from, llvm::Value* to, int64_t bytes) = 0;
  // Waits until all threads of the tile have come here, and can see each other's stores.
  virtual void Synchronize() {}

  CodeBuilder& code() const { return code_; }
  // Lets `emit` go on with the function through a builder that has lanes and indices of its own.
  void WithLanes(int lanes, bool wide_indices, const std::function<void(CodeBuilder&)>& emit);

 private:
  llvm::Value* AddressOf(const artifact::Slice& slice);
  llvm::Value* LoadScalar(llvm::Type* type, const artifact::Slice& slice);
  void Emit(const std::vector<artifact::Step>& steps);
  void Emit(const artifact::CallStep& call);
  void Emit(const artifact::CopyStep& copy);
  void Emit(const artifact::LoopStep& loop);
  void Emit(const artifact::BranchStep& branch);

  CodeBuilder& code_;
  const compiler::LoopProgram& program_;
  std::span<llvm::Value* const> arguments_;
  std::vector<llvm::Value*> locals_;
  llvm::Value* scratch_ = nullptr;  // The tile's part of the kernel's scratch.
};

}  // namespace hlofarm::backends
