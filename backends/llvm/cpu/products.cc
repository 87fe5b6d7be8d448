#include "backends/llvm/cpu/products.h"

#include "backends/llvm/conversions.h"

namespace hlofarm::backends {

Lanes Products::LoadLeft(Type type, llvm::Value* address) {
  if (HasPairs()) return code_.Splat(ir_.CreateAlignedLoad(ir_.getInt32Ty(), address, llvm::Align(ByteWidth(type))));
  return code_.Splat(FromStored(code_, type, ir_.CreateLoad(StoredType(ir_, type), address)).value);
}

Lanes Products::MultiplyPairs(Lanes left, Lanes right) {
  constexpr int kHalf = 16;
  if (cpu_.multiply_pairs.empty()) {
    const auto high = [&](Lanes pair) { return ir_.CreateAShr(pair, kHalf); };
    const auto product = [&](Lanes a, Lanes b) {
      Lanes first = high(a);
      return ir_.CreateMul(first, high(b));
    };
    Lanes upper = product(left, right);
    Lanes shifted = ir_.CreateShl(left, kHalf);
    return ir_.CreateAdd(upper, product(shifted, ir_.CreateShl(right, kHalf)));
  }
  llvm::Type* halves = llvm::FixedVectorType::get(ir_.getIntNTy(kHalf), 2 * code_.lanes());
  return ir_.CreateCall(code_.module().getOrInsertFunction(cpu_.multiply_pairs, left->getType(), halves, halves),
                        {ir_.CreateBitCast(left, halves), ir_.CreateBitCast(right, halves)});
}

Lanes Products::MultiplyAdd(Lanes left, Lanes right, Lanes sum) {
  if (sum->getType()->isFPOrFPVectorTy())
    return ir_.CreateIntrinsic(llvm::Intrinsic::fmuladd, {sum->getType()}, {left, right, sum});
  return ir_.CreateAdd(sum, HasPairs() ? MultiplyPairs(left, right) : ir_.CreateMul(left, right));
}

Lanes Products::Add(Lanes a, Lanes b) {
  return a->getType()->isFPOrFPVectorTy() ? ir_.CreateFAdd(a, b) : ir_.CreateAdd(a, b);
}

}  // namespace hlofarm::backends
