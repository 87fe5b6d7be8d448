#include "backends/llvm/math/number.h"

#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/MDBuilder.h"

namespace hlofarm::backends::math {
namespace {

// A longer polynomial is evaluated as two, which a core can work on side by side.
constexpr size_t kMaxTermsInChain = 9;

Number Apply(llvm::Intrinsic::ID id, Number x) { return x.With(x.ir().CreateUnaryIntrinsic(id, x.lanes())); }

// Evaluates the polynomial that has every `step`-th coefficient.
Number Horner(Number x, std::span<const double> coefficients, size_t step) {
  size_t index = (coefficients.size() - 1) / step * step;
  Number sum = x.Like(coefficients[index]);
  for (; index > 0; index -= step) sum = MulAdd(sum, x, coefficients[index - step]);
  return sum;
}

llvm::FunctionType* SignatureFor(std::initializer_list<Number> operands) {
  llvm::Type* real = operands.begin()->lanes()->getType()->getScalarType();
  return llvm::FunctionType::get(real, llvm::SmallVector<llvm::Type*, 2>(operands.size(), real), false);
}

// Calls a function of scalars, which has no effects, on each lane.
Number CallOnEachLane(llvm::FunctionCallee function, std::initializer_list<Number> operands) {
  const Number& first = *operands.begin();
  LanesList lanes;
  for (const Number& operand : operands) lanes.push_back(operand.lanes());
  return first.With(first.code().EachLane(lanes, [&](llvm::ArrayRef<llvm::Value*> scalars) {
    llvm::CallInst* call = first.ir().CreateCall(function, scalars);
    call->setDoesNotAccessMemory();
    call->setDoesNotThrow();
    call->addFnAttr(llvm::Attribute::WillReturn);
    return call;
  }));
}

}  // namespace

Lanes Number::Bits() const {
  return ir().CreateBitCast(lanes_, backends::Like(lanes_, is_f64() ? ir().getInt64Ty() : ir().getInt32Ty()));
}

Number Sum(Number a, Number b) { return a.With(a.ir().CreateFAdd(a.lanes(), b.lanes())); }
Number Difference(Number a, Number b) { return a.With(a.ir().CreateFSub(a.lanes(), b.lanes())); }
Number Times(Number a, Number b) { return a.With(a.ir().CreateFMul(a.lanes(), b.lanes())); }
Number IsLess(Number a, Number b) { return a.With(a.ir().CreateFCmpOLT(a.lanes(), b.lanes())); }
Number IsGreater(Number a, Number b) { return a.With(a.ir().CreateFCmpOGT(a.lanes(), b.lanes())); }
Number IsEqual(Number a, Number b) { return a.With(a.ir().CreateFCmpOEQ(a.lanes(), b.lanes())); }

Number Quotient(Number a, Number b) {
  // The approximate division errs by two units in the last place of f32, far less than a narrow float's rounding.
  if (a.code().on_gpu() && IsNarrowFloat(a.type())) return GpuInstruction("div.full.f32 $0, $1, $2;", {a, b});
  return a.With(a.ir().CreateFDiv(a.lanes(), b.lanes()));
}

Number Abs(Number x) { return Apply(llvm::Intrinsic::fabs, x); }
Number Sqrt(Number x) { return Apply(llvm::Intrinsic::sqrt, x); }
Number Truncate(Number x) { return Apply(llvm::Intrinsic::trunc, x); }

Number WithSignOf(Number magnitude, Number x) {
  return x.With(x.ir().CreateBinaryIntrinsic(llvm::Intrinsic::copysign, magnitude.lanes(), x.lanes()));
}

Number HasSign(Number x) { return x.With(x.ir().CreateIsNeg(x.Bits())); }

Number LeadingBits(Number x, int bits) {
  Lanes all = x.Bits();
  return x.WithBits(x.ir().CreateAnd(all, Integer(all, ~uint64_t{0} << (x.mantissa_bits() + 1 - bits))));
}

Number Widened(Number x) { return x.With(x.ir().CreateFPExt(x.lanes(), Like(x.lanes(), x.ir().getDoubleTy()))); }
Number NarrowedLike(Number x, Number like) { return x.With(x.ir().CreateFPTrunc(x.lanes(), like.lanes()->getType())); }

Number Polynomial(Number x, std::span<const double> coefficients) {
  if (coefficients.size() <= kMaxTermsInChain) return Horner(x, coefficients, 1);
  // The first terms are the largest, and stay in one chain so that they do not cancel between the two.
  const Number square = x * x;
  const Number odd = Horner(square, coefficients.subspan(3), 2);
  const Number tail = MulAdd(odd, x, Horner(square, coefficients.subspan(2), 2));
  return MulAdd(MulAdd(tail, x, coefficients[1]), x, coefficients[0]);
}

Number GpuInstruction(const char* text, std::initializer_list<Number> operands) {
  const char* constraints = operands.size() == 1 ? "=f,f" : "=f,f,f";
  return CallOnEachLane(llvm::InlineAsm::get(SignatureFor(operands), text, constraints, false), operands);
}

Number CallLibrary(std::string_view name, std::initializer_list<Number> operands) {
  const Number& first = *operands.begin();
  const std::string symbol = Cat(first.code().on_gpu() ? "__nv_" : "", name, first.is_f64() ? "" : "f");
  return CallOnEachLane(first.code().module().getOrInsertFunction(symbol, SignatureFor(operands)), operands);
}

Number CallLibraryWhere(Number is_rare, std::string_view name, std::initializer_list<Number> operands, Number usual) {
  llvm::IRBuilder<>& ir = usual.ir();
  llvm::BasicBlock* before = ir.GetInsertBlock();
  llvm::BasicBlock* slow = usual.code().NewBlock();
  llvm::BasicBlock* after = usual.code().NewBlock();
  ir.CreateCondBr(IsVector(is_rare.lanes()) ? ir.CreateOrReduce(is_rare.lanes()) : is_rare.lanes(), slow, after,
                  llvm::MDBuilder(ir.getContext()).createUnlikelyBranchWeights());
  ir.SetInsertPoint(slow);
  const Number mended = Select(is_rare, CallLibrary(name, operands), usual);
  ir.CreateBr(after);
  ir.SetInsertPoint(after);
  llvm::PHINode* result = ir.CreatePHI(usual.lanes()->getType(), 2);
  result->addIncoming(usual.lanes(), before);
  result->addIncoming(mended.lanes(), slow);
  return usual.With(result);
}

}  // namespace hlofarm::backends::math
