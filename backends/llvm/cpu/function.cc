#include "backends/llvm/cpu/function.h"

#include <algorithm>

#include "backends/llvm/cpu/architecture.h"
#include "backends/llvm/machine_code.h"
#include "runtime/cpu/features.h"

namespace hlofarm::backends {
namespace {

// Waking another thread costs about as much as this many operations on elements.
constexpr double kOperationsWorthAThread = 150'000;

llvm::Function* NewEntry(llvm::Module& module, const options::Target& target) {
  llvm::LLVMContext& context = module.getContext();
  context.setDiscardValueNames(true);
  llvm::Type* number = llvm::Type::getInt64Ty(context);
  auto* signature = llvm::FunctionType::get(llvm::Type::getVoidTy(context),
                                            {llvm::PointerType::get(context, 0), number, number}, false);
  llvm::Function* function = llvm::Function::Create(signature, llvm::Function::ExternalLinkage, kCpuEntryName, module);
  function->setDoesNotThrow();
  function->addFnAttr("tune-cpu", target.name);
  function->addFnAttr("prefer-vector-width", "512");
  function->addFnAttr("min-legal-vector-width", "512");
  function->addFnAttr("no-builtins");
  function->addFnAttr("no-jump-tables", "true");
  // A matmul's stack frame is larger than the guard page.
  function->addFnAttr("probe-stack", "inline-asm");
  return function;
}

}  // namespace

CpuFunction::CpuFunction(const options::Target& target, size_t arguments, int lanes, bool wide_indices)
    : target_(target),
      module_("", context_),
      function_(NewEntry(module_, target)),
      code_(*function_, lanes, wide_indices, /*sm=*/0) {
  llvm::Type* pointer = code_.ir.getPtrTy();
  for (size_t slot = 0; slot < arguments; ++slot) {
    addresses_.push_back(
        code_.ir.CreateLoad(pointer, code_.ir.CreateConstGEP1_64(pointer, function_->getArg(0), slot)));
  }
}

absl::StatusOr<artifact::CpuKernel> CpuFunction::Finish(int64_t items, double operations,
                                                        const std::function<void(const Index&)>& emit_item) {
  llvm::Value* begin = code_.ir.CreateTrunc(function_->getArg(1), code_.index_type());
  llvm::Value* end = code_.ir.CreateTrunc(function_->getArg(2), code_.index_type());
  code_.If(code_.ir.CreateICmpSLT(begin, end), [&] { code_.EachBetween(begin, end, items, emit_item); });
  code_.ir.CreateRetVoid();

  HF_ASSIGN_OR_RETURN(const std::string object, GenerateMachineCode(module_, target_));
  HF_ASSIGN_OR_RETURN(artifact::CpuKernel kernel, CpuTraitsOf(target_).link(object));
  // LLVM adds calls of its own. Checking them here keeps a missing symbol out of every artifact.
  for (const artifact::CpuKernel::Import& import : kernel.imports) {
    if (!runtime::FindKernelImport(import.name))
      return Internal("a kernel calls `", import.name, "`, which the runtime lacks");
  }
  kernel.work_items = items;
  const double per_item = std::max(operations / static_cast<double>(items), 1.0);
  kernel.grain = std::min(static_cast<int64_t>(kOperationsWorthAThread / per_item) + 1, items);
  return kernel;
}

}  // namespace hlofarm::backends
