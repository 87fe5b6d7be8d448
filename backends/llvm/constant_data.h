#pragma once

#include "backends/llvm/code_builder.h"
#include "base/tensor.h"

namespace hlofarm::backends {

// Stores an array in the kernel's own image, and returns it as a buffer to load from. A model's constants are operands
// instead, so this serves only those that a back end makes up.
inline KernelBuffer AddConstantData(CodeBuilder& code, const Tensor& array) {
  constexpr unsigned kGpuGlobalMemory = 1;
  // This suits the widest load of any target.
  constexpr uint64_t kAlignment = 64;
  llvm::Constant* bytes = llvm::ConstantDataArray::getString(code.ir.getContext(), array.bytes(), /*AddNull=*/false);
  auto* data = new llvm::GlobalVariable(code.module(), bytes->getType(), /*isConstant=*/true,
                                        llvm::GlobalValue::InternalLinkage, bytes, "constant_data", nullptr,
                                        llvm::GlobalValue::NotThreadLocal, code.on_gpu() ? kGpuGlobalMemory : 0);
  data->setAlignment(llvm::Align(kAlignment));
  return {.address = data, .shape = array.shape(), .read_only = true};
}

}  // namespace hlofarm::backends
