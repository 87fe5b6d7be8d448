// Stores a kernel's results, including those that update a buffer in destination.
#include "backends/llvm/conversions.h"
#include "backends/llvm/elementwise.h"
#include "backends/llvm/fusion_emitter.h"

namespace hlofarm::backends {
namespace {

constexpr llvm::AtomicOrdering kRelaxed = llvm::AtomicOrdering::Monotonic;

// Adding a denormal to an f32 of at least this magnitude changes nothing, and no sum with such an f32 is denormal.
constexpr double kFarAboveDenormals = 0x1p-100;

// Adds an f32 by compare-and-swap. A term that changes nothing, as most zeros do, costs only a load.
void AddByCompareAndSwap(CodeBuilder& code, llvm::Value* address, llvm::Value* term, llvm::SyncScope::ID scope) {
  auto& ir = code.ir;
  llvm::Function* function = ir.GetInsertBlock()->getParent();
  auto* attempt = llvm::BasicBlock::Create(ir.getContext(), "", function);
  auto* swap = llvm::BasicBlock::Create(ir.getContext(), "", function);
  auto* done = llvm::BasicBlock::Create(ir.getContext(), "", function);
  ir.CreateBr(attempt);
  ir.SetInsertPoint(attempt);
  llvm::LoadInst* old = ir.CreateAlignedLoad(ir.getInt32Ty(), address, llvm::Align(sizeof(float)));
  old->setAtomic(kRelaxed, scope);
  llvm::Value* sum = ir.CreateBitCast(ir.CreateFAdd(ir.CreateBitCast(old, term->getType()), term), old->getType());
  ir.CreateCondBr(ir.CreateICmpEQ(sum, old), done, swap);
  ir.SetInsertPoint(swap);
  llvm::Value* outcome = ir.CreateAtomicCmpXchg(address, old, sum, llvm::MaybeAlign(), kRelaxed, kRelaxed, scope);
  ir.CreateCondBr(ir.CreateExtractValue(outcome, 1), done, attempt);
  ir.SetInsertPoint(done);
}

// A GPU's atomic addition of f32 flushes denormals, so it only gets the terms for which that makes no difference.
void AddAtomically(CodeBuilder& code, llvm::Value* address, llvm::Value* term) {
  auto& ir = code.ir;
  const llvm::SyncScope::ID scope = ir.getContext().getOrInsertSyncScopeID("device");
  const auto add = [&] {
    const auto op = term->getType()->isFloatingPointTy() ? llvm::AtomicRMWInst::FAdd : llvm::AtomicRMWInst::Add;
    ir.CreateAtomicRMW(op, address, term, llvm::MaybeAlign(), kRelaxed, scope);
  };
  if (!term->getType()->isFloatTy()) return add();
  llvm::Value* is_tiny = ir.CreateFCmpOLT(ir.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, term),
                                          CodeBuilder::Real(term, kFarAboveDenormals));
  code.If(ir.CreateNot(is_tiny), add);
  code.If(is_tiny, [&] { AddByCompareAndSwap(code, address, term, scope); });
}

}  // namespace

void FusionEmitter::EmitResults(const Index& position, Lanes mask) {
  const Instruction* update = compiler::ShapeOfKernel(body_).update;
  if (update && update->opcode == Opcode::kScatter) return Scatter(*update, position, mask);
  StoreResults(position, space_.count, mask);
}

void FusionEmitter::EmitRowResults(const Index& row, Lanes mask) { StoreResults(row, space_.rows, mask); }

// Dimensions that the update fills merge with the one before, so that a run of lanes stays visibly contiguous.
Index FusionEmitter::UpdatedPosition(const Instruction& update, const Index& position) {
  const Dims& sizes = body_.shape(update.operands[1]).dims;
  const Dims strides = Strides(update.shape.dims);
  Dims run_sizes{1};
  Dims run_strides{0};
  Index destination;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    const int64_t room = update.shape.dims[dim] - sizes[dim];
    destination = destination + ClampedStart(update.operands[2 + dim], 0, room) * strides[dim];
    if (room > 0) {
      run_sizes.push_back(1);
      run_strides.push_back(0);
    }
    run_sizes.back() *= sizes[dim];
    run_strides.back() = strides[dim];
  }
  const Coordinates at = code_.algebra.Unflatten(position, run_sizes);
  for (size_t run = 0; run < at.size(); ++run) destination = destination + at[run] * run_strides[run];
  return destination;
}

// Every load comes before the first store, since a result may be in an operand's buffer.
void FusionEmitter::StoreResults(const Index& position, int64_t count, Lanes mask) {
  struct Pending {
    const KernelBuffer* buffer;
    Index destination;
    Lanes stored;
  };
  std::vector<Pending> pending;
  for (size_t slot = 0; slot < results_.size(); ++slot) {
    const Instruction& op = body_[body_.results[slot]];
    const bool in_place = op.opcode == Opcode::kDynamicUpdateSlice;
    const Value source = in_place ? op.operands[1] : body_.results[slot];
    const Shape& written = body_.shape(source);
    if (written.Count() != count) continue;
    const Index destination = in_place ? UpdatedPosition(op, position) : position;
    pending.push_back({&results_[slot], destination, ToStored(code_, op.type(), At(source, position))});
  }
  for (const auto& [buffer, destination, stored] : pending) code_.Store(*buffer, destination, stored, mask);
}

void FusionEmitter::Scatter(const Instruction& scatter, const Index& position, Lanes mask) {
  const Dims& sizes = body_.shape(scatter.operands.back()).dims;
  const Dims& window_dims = scatter.attr<compiler::IndexingAttr>().window_dims;
  Coordinates at(sizes.size());
  const auto set = [&](const Dims& dims, const Index& flat) {
    const Coordinates part = code_.algebra.Unflatten(flat, Pick(sizes, dims));
    for (size_t i = 0; i < dims.size(); ++i) at[dims[i]] = part[i];
  };
  set(space_.parallel_dims, position);
  // The whole window of one index is applied before that of the next.
  Dims ordered;
  for (const int64_t dim : Join(OtherDims(std::ssize(sizes), window_dims), window_dims)) {
    if (!Contains(space_.parallel_dims, dim)) ordered.push_back(dim);
  }
  code_.Repeat(Product(Pick(sizes, ordered)), {}, [&](const Index& step, const LanesList&) {
    set(ordered, step);
    ScatterOne(scatter, at, mask);
    return LanesList{};
  });
}

void FusionEmitter::ScatterOne(const Instruction& scatter, const Coordinates& at, Lanes mask) {
  const size_t targets = results_.size();
  const Dims& sizes = body_.shape(scatter.operands.back()).dims;
  Lanes in_bounds = nullptr;
  const Index destination = IndexAlgebra::Flatten(
      OperandCoordinates(scatter, scatter.operands[targets], sizes, at, &in_bounds), results_[0].shape.dims);
  code_.If(in_bounds, [&] {
    Elements arguments(2 * targets);
    for (size_t target = 0; target < targets; ++target) {
      arguments[targets + target] = AtCoordinates(scatter.operands[targets + 1 + target], at);
    }
    if (space_.atomic)
      return AddAtomically(code_, code_.Address(results_[0], code_.Emit(destination)), arguments[1].value);
    for (size_t target = 0; target < targets; ++target) {
      arguments[target] = FromStored(code_, results_[target].shape.type, code_.Load(results_[target], destination));
    }
    const Elements merged = EmitScalarBody(code_, *scatter.bodies[0], arguments);
    for (size_t target = 0; target < targets; ++target) {
      code_.Store(results_[target], destination, ToStored(code_, results_[target].shape.type, merged[target]), mask);
    }
  });
}

}  // namespace hlofarm::backends
