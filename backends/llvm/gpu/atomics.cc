#include "backends/llvm/gpu/atomics.h"

#include "backends/llvm/conversions.h"
#include "backends/llvm/elementwise.h"
#include "backends/llvm/gpu/threads.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/scatters.h"
#include "llvm/IR/InlineAsm.h"

namespace hlofarm::backends {
namespace {

using Rmw = llvm::AtomicRMWInst;

constexpr llvm::AtomicOrdering kRelaxed = llvm::AtomicOrdering::Monotonic;
// Adding a denormal to an f32 of at least this magnitude changes nothing, and no sum with such an f32 is denormal.
constexpr double kFarAboveDenormals = 0x1p-100;
constexpr uint64_t kLocks = 1 << 14;

llvm::SyncScope::ID DeviceScope(CodeBuilder& code) { return code.ir.getContext().getOrInsertSyncScopeID("device"); }

// Returns the instruction that does the body's work, if there is one.
std::optional<Rmw::BinOp> NativeOpOf(const Computation& body, Type type) {
  const std::optional<Opcode> combiner = CombinerOf(body);
  if (!combiner || BitWidth(type) < 32) return std::nullopt;
  if (*combiner == Opcode::kAdd) return IsFloat(type) ? Rmw::FAdd : Rmw::Add;
  if (IsFloat(type)) return std::nullopt;
  switch (*combiner) {
    case Opcode::kAnd: return Rmw::And;
    case Opcode::kMaximum: return IsSigned(type) ? Rmw::Max : Rmw::UMax;
    case Opcode::kMinimum: return IsSigned(type) ? Rmw::Min : Rmw::UMin;
    case Opcode::kOr: return Rmw::Or;
    case Opcode::kXor: return Rmw::Xor;
    default: return std::nullopt;
  }
}

// An update that changes nothing, as most do in a maximum, costs only a load.
void CompareAndSwap(CodeBuilder& code, const Computation& body, Type type, llvm::Value* address, Element update) {
  auto& ir = code.ir;
  llvm::Type* bits = ir.getIntNTy(8 * ByteWidth(type));
  llvm::LoadInst* first = ir.CreateAlignedLoad(bits, address, llvm::Align(ByteWidth(type)));
  first->setAtomic(kRelaxed, DeviceScope(code));
  llvm::BasicBlock* attempt = code.NewBlock();
  llvm::BasicBlock* swap = code.NewBlock();
  llvm::BasicBlock* done = code.NewBlock();
  ir.CreateBr(attempt);
  ir.SetInsertPoint(attempt);
  llvm::PHINode* old = ir.CreatePHI(bits, 2);
  old->addIncoming(first, first->getParent());
  const Element before = FromStored(code, type, ir.CreateBitCast(old, StoredType(ir, type)));
  llvm::Value* after = ir.CreateBitCast(ToStored(code, type, EmitScalarBody(code, body, {before, update})[0]), bits);
  ir.CreateCondBr(ir.CreateICmpEQ(after, old), done, swap);
  ir.SetInsertPoint(swap);
  llvm::Value* outcome =
      ir.CreateAtomicCmpXchg(address, old, after, llvm::Align(ByteWidth(type)), kRelaxed, kRelaxed, DeviceScope(code));
  old->addIncoming(ir.CreateExtractValue(outcome, 0), swap);
  ir.CreateCondBr(ir.CreateExtractValue(outcome, 1), done, attempt);
  ir.SetInsertPoint(done);
}

// A GPU's atomic addition of f32 flushes denormals, so it only gets the terms for which that makes no difference.
Lanes IsTiny(CodeBuilder& code, Lanes term) {
  return code.ir.CreateFCmpOLT(code.ir.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, term),
                               Real(term, kFarAboveDenormals));
}

void UpdateOne(CodeBuilder& code, const Computation& body, Type type, llvm::Value* address, Element update) {
  auto& ir = code.ir;
  const llvm::Align alignment(ByteWidth(type));
  if (compiler::ReturnsUpdates(body))
    return ir.CreateAlignedStore(ToStored(code, type, update), address, alignment)
        ->setAtomic(kRelaxed, DeviceScope(code));
  const std::optional<Rmw::BinOp> native = NativeOpOf(body, type);
  if (!native) return CompareAndSwap(code, body, type, address, update);
  llvm::Value* is_tiny = type == Type::kF32 ? IsTiny(code, update.value) : nullptr;
  code.If(is_tiny ? ir.CreateNot(is_tiny) : nullptr,
          [&] { ir.CreateAtomicRMW(*native, address, update.value, alignment, kRelaxed, DeviceScope(code)); });
  if (is_tiny) code.If(is_tiny, [&] { CompareAndSwap(code, body, type, address, update); });
}

// LLVM has no instruction for this.
void AddVector(CodeBuilder& code, llvm::Value* address, const LanesList& terms) {
  const bool has_four = terms.size() == 4;
  LanesList arguments = compiler::Concat(LanesList{address}, terms);
  const auto types = compiler::ListOf<std::vector<llvm::Type*>>(arguments, std::mem_fn(&llvm::Value::getType));
  auto* signature = llvm::FunctionType::get(code.ir.getVoidTy(), types, false);
  const char* text = has_four ? "red.relaxed.gpu.global.add.v4.f32 [$0], {$1, $2, $3, $4};"
                              : "red.relaxed.gpu.global.add.v2.f32 [$0], {$1, $2};";
  code.ir.CreateCall(llvm::InlineAsm::get(signature, text, has_four ? "l,f,f,f,f,~{memory}" : "l,f,f,~{memory}", true),
                     arguments);
}

void UpdateLanes(CodeBuilder& code, const Computation& body, const KernelBuffer& target, const Index& index,
                 Element update) {
  auto& ir = code.ir;
  const Type type = target.shape.type;
  if (code.lanes() == 1) return UpdateOne(code, body, type, code.Address(target, code.Emit(index)), update);
  const std::optional<Index> first = code.algebra.FirstOfRun(code.algebra.Unassumed(index));
  const auto update_each_lane = [&] {
    Lanes offsets = code.Emit(index);
    for (int lane = 0; lane < code.lanes(); ++lane) {
      const auto own = [&](Lanes all) { return all ? ir.CreateExtractElement(code.Splat(all), lane) : nullptr; };
      UpdateOne(code, body, type, code.Address(target, own(offsets)), {own(update.value), own(update.bits)});
    }
  };
  if (!first) return update_each_lane();
  HF_CHECK(IndexAlgebra::Alignment(*first, code.lanes()) == code.lanes(), "atomic lanes must be aligned");
  LanesList terms;
  llvm::Value* any_is_tiny = ir.getFalse();
  for (int lane = 0; lane < code.lanes(); ++lane) {
    terms.push_back(ir.CreateExtractElement(code.Splat(update.value), lane));
    any_is_tiny = ir.CreateOr(IsTiny(code, terms.back()), any_is_tiny);
  }
  code.If(ir.CreateNot(any_is_tiny), [&] { AddVector(code, code.Address(target, code.Emit(*first)), terms); });
  code.If(any_is_tiny, update_each_lane);
}

// Whether both updates are in bounds and reach the same elements. The distance between them is the same in every lane.
llvm::Value* Collide(CodeBuilder& code, const ScatterUpdate& a, const ScatterUpdate& b) {
  Lanes distance = code.Emit(a.destination - b.destination);
  if (IsVector(distance)) distance = code.ir.CreateExtractElement(distance, uint64_t{0});
  return code.AndMasks(code.ir.CreateIsNull(distance), code.AndMasks(a.in_bounds, b.in_bounds));
}

}  // namespace

void UpdateAtomically(CodeBuilder& code, const Computation& body, const KernelBuffer& target,
                      std::span<const ScatterUpdate> updates,
                      const std::function<Element(const ScatterUpdate&)>& value_of) {
  llvm::Value* any_in_bounds = updates[0].in_bounds;
  for (const ScatterUpdate& update : updates.subspan(1))
    any_in_bounds = any_in_bounds && update.in_bounds ? code.ir.CreateOr(any_in_bounds, update.in_bounds) : nullptr;
  code.If(any_in_bounds, [&] {
    // All the loads are under way before the first is needed.
    auto totals = compiler::ListOf<Elements>(updates, std::cref(value_of));
    for (size_t next = 1; next <= updates.size(); ++next) {
      const ScatterUpdate& update = updates[next - 1];
      llvm::Value* applies = updates.size() > 1 ? update.in_bounds : nullptr;
      if (next < updates.size()) {
        llvm::Value* collides = Collide(code, update, updates[next]);
        const Element both = EmitScalarBody(code, body, {totals[next - 1], totals[next]})[0];
        totals[next] = SelectElement(code, collides, both, totals[next]);
        applies = code.AndMasks(applies, code.ir.CreateNot(collides));
      }
      code.If(applies, [&] { UpdateLanes(code, body, target, update.destination, totals[next - 1]); });
    }
  });
}

// The locks are a variable of the module. They start out free, and every run leaves them so.
void WithLock(CodeBuilder& code, const Index& index, const std::function<void()>& critical) {
  auto& ir = code.ir;
  auto* type = llvm::ArrayType::get(ir.getInt32Ty(), kLocks);
  auto* locks = new llvm::GlobalVariable(code.module(), type, false, llvm::GlobalValue::InternalLinkage,
                                         llvm::Constant::getNullValue(type), Cat("locks", code.module().global_size()),
                                         nullptr, llvm::GlobalValue::NotThreadLocal, kGlobalMemory);
  llvm::Value* lock = ir.CreateGEP(ir.getInt32Ty(), locks, ir.CreateAnd(code.Emit(index), kLocks - 1));
  const llvm::Align alignment(sizeof(int32_t));
  llvm::BasicBlock* attempt = code.NewBlock();
  llvm::BasicBlock* done = code.NewBlock();
  ir.CreateBr(attempt);
  ir.SetInsertPoint(attempt);
  llvm::Value* acquired =
      ir.CreateIsNull(ir.CreateAtomicRMW(Rmw::Xchg, lock, ir.getInt32(1), alignment, kRelaxed, DeviceScope(code)));
  code.If(acquired, [&] {
    ir.CreateFence(llvm::AtomicOrdering::AcquireRelease, DeviceScope(code));
    critical();
    ir.CreateFence(llvm::AtomicOrdering::AcquireRelease, DeviceScope(code));
    ir.CreateAlignedStore(ir.getInt32(0), lock, alignment)->setAtomic(kRelaxed, DeviceScope(code));
  });
  ir.CreateCondBr(acquired, done, attempt);
  ir.SetInsertPoint(done);
}

}  // namespace hlofarm::backends
