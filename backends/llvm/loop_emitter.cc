#include "backends/llvm/loop_emitter.h"

#include "backends/llvm/constant_data.h"
#include "llvm/IR/InstIterator.h"

namespace hlofarm::backends {

void LoopEmitter::EmitTile(const Index& tile) {
  for (const int64_t bytes : program_.local_sizes) locals_.push_back(bytes > 0 ? AllocateLocal(bytes) : nullptr);
  scratch_ = code_.ir.CreatePtrAdd(arguments_.back(), code_.Emit(tile * program_.scratch_bytes));
  if (const compiler::Tiles& tiles = program_.tiles; tiles.count() > 1) {
    llvm::Value* start = code_.AtMost(code_.Emit(tile * tiles.size), tiles.extent - tiles.size);
    code_.ir.CreateStore(code_.ir.CreateTrunc(start, code_.ir.getInt32Ty()), AddressOf(program_.tile_start));
    Synchronize();
  }
  Emit(program_.steps);
  // A piece takes its operands for constant while its kernel runs, but here other pieces write them.
  for (llvm::Instruction& instruction : llvm::instructions(code_.ir.GetInsertBlock()->getParent()))
    instruction.setMetadata(llvm::LLVMContext::MD_invariant_load, nullptr);
}

llvm::Value* LoopEmitter::AddressOf(const artifact::Slice& slice) {
  if (slice.bytes == 0) return scratch_;  // Nothing is read or written there.
  if (slice.space == artifact::Space::kArgument) return arguments_[slice.index];
  if (slice.space == artifact::Space::kConstant) return AddConstantData(code_, program_.constants[slice.index]).address;
  llvm::Value* memory = slice.index == compiler::kNotLocal ? scratch_ : locals_[slice.index];
  return code_.ir.CreatePtrAdd(memory, code_.ir.getInt64(slice.offset));
}

// The next step may overwrite the scalar, so all threads must have read it first.
llvm::Value* LoopEmitter::LoadScalar(llvm::Type* type, const artifact::Slice& slice) {
  llvm::Value* scalar = code_.ir.CreateLoad(type, AddressOf(slice));
  Synchronize();
  return scalar;
}

void LoopEmitter::WithLanes(int lanes, bool wide_indices, const std::function<void(CodeBuilder&)>& emit) {
  CodeBuilder inner(*code_.ir.GetInsertBlock()->getParent(), lanes, wide_indices, code_.sm());
  code_.ir.CreateBr(inner.ir.GetInsertBlock());
  emit(inner);
  code_.ir.SetInsertPoint(inner.ir.GetInsertBlock());
}

void LoopEmitter::Emit(const std::vector<artifact::Step>& steps) {
  for (const artifact::Step& step : steps) std::visit([this](const auto& action) { this->Emit(action); }, step.action);
}

void LoopEmitter::Emit(const artifact::CallStep& call) {
  std::vector<llvm::Value*> addresses;
  for (const artifact::Slice& slice : std::span(call.buffers).first(call.buffers.size() - 1))
    addresses.push_back(AddressOf(slice));
  EmitPiece(*program_.pieces[call.computation], addresses);
  Synchronize();
}

void LoopEmitter::Emit(const artifact::CopyStep& copy) {
  llvm::Value* from = AddressOf(copy.from);
  EmitCopy(from, AddressOf(copy.to), copy.from.bytes);
  Synchronize();
}

void LoopEmitter::Emit(const artifact::LoopStep& loop) {
  if (loop.trips) {
    if (*loop.trips > 0) code_.Each(*loop.trips, [&](const Index&) { Emit(loop.body); });
    return;
  }
  auto& ir = code_.ir;
  llvm::BasicBlock* top = code_.NewBlock();
  ir.CreateBr(top);
  ir.SetInsertPoint(top);
  Emit(loop.condition);
  llvm::Value* again = ir.CreateIsNotNull(LoadScalar(ir.getInt8Ty(), loop.predicate));
  llvm::BasicBlock* body = code_.NewBlock();
  llvm::BasicBlock* after = code_.NewBlock();
  ir.CreateCondBr(again, body, after);
  ir.SetInsertPoint(body);
  Emit(loop.body);
  ir.CreateBr(top);
  ir.SetInsertPoint(after);
}

void LoopEmitter::Emit(const artifact::BranchStep& branch) {
  auto& ir = code_.ir;
  // As an unsigned number, a negative index is past the end too.
  llvm::Value* index = LoadScalar(ir.getInt32Ty(), branch.index);
  index = ir.CreateBinaryIntrinsic(llvm::Intrinsic::umin, index, Integer(index, branch.branches.size() - 1));
  for (size_t taken = 0; taken < branch.branches.size(); ++taken)
    code_.If(ir.CreateICmpEQ(index, Integer(index, taken)), [&] { Emit(branch.branches[taken]); });
}

}  // namespace hlofarm::backends
