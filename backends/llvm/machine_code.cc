#include <algorithm>
#include <map>

#include "absl/strings/str_join.h"
#include "backends/cuda_toolkit.h"
#include "backends/llvm/code_builder.h"
#include "backends/llvm/cpu/architecture.h"
#include "llvm/Analysis/TargetTransformInfo.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Verifier.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Pass.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/Scalar.h"
#include "llvm/Transforms/Utils/Cloning.h"

namespace hlofarm::backends {
namespace {

// A kernel with more calls than this would take long to assemble with all of them inlined.
constexpr size_t kMaxInlinedCalls = 16;

absl::StatusOr<std::unique_ptr<llvm::TargetMachine>> NewMachine(const options::Target& target) {
  llvm::Triple triple("nvptx64-nvidia-cuda");
  std::string processor = target.name;
  std::vector<std::string> features = {"ptx88"};
  if (target.is_gpu()) {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  } else {
    const CpuTraits cpu = CpuTraitsOf(target);
    cpu.initialize_llvm();
    triple = llvm::Triple(std::string(cpu.triple));
    // A CPU's name only guides tuning. The listed features alone say which instructions the code may use.
    processor = cpu.baseline_cpu;
    features = target.features;
  }
  for (std::string& feature : features) feature.insert(0, "+");
  std::string error;
  const llvm::Target* found = llvm::TargetRegistry::lookupTarget(triple, error);
  if (!found) return Internal("LLVM: ", error);
  llvm::TargetOptions options;
  // Multiplies are not fused into additions: fusing one use of x * s and rounding another breaks x - max(x) <= 0.
  options.AllowFPOpFusion = llvm::FPOpFusion::Standard;
  return std::unique_ptr<llvm::TargetMachine>(
      found->createTargetMachine(triple, processor, absl::StrJoin(features, ","), options, llvm::Reloc::PIC_,
                                 llvm::CodeModel::Small, llvm::CodeGenOptLevel::Less));
}

// Links in the math functions that the module calls.
absl::Status LinkLibdevice(llvm::Module& module) {
  const auto is_needed = [](const llvm::Function& function) { return function.getName().starts_with("__nv_"); };
  if (std::ranges::none_of(module, is_needed)) return absl::OkStatus();
  HF_ASSIGN_OR_RETURN(const std::string_view bitcode, LibdeviceBitcode());
  auto library = llvm::getLazyBitcodeModule(llvm::MemoryBufferRef(bitcode, "libdevice"), module.getContext());
  if (!library) return Internal("cannot read libdevice: ", llvm::toString(library.takeError()));
  (*library)->setTargetTriple(module.getTargetTriple());
  (*library)->setDataLayout(module.getDataLayout());
  if (llvm::Linker::linkModules(module, std::move(*library), llvm::Linker::LinkOnlyNeeded))
    return Internal("cannot link libdevice");
  for (llvm::Function& function : module) {
    if (!function.isDeclaration() && function.getCallingConv() != llvm::CallingConv::PTX_Kernel)
      function.setLinkage(llvm::Function::InternalLinkage);
  }
  return absl::OkStatus();
}

// The emitter vectorizes by itself, so the passes only need to share and hoist repeated work.
void AddCleanupPasses(llvm::legacy::PassManager& passes) {
  passes.add(llvm::createEarlyCSEPass());
  passes.add(llvm::createDeadCodeEliminationPass());
  passes.add(llvm::createLICMPass());
}

std::vector<llvm::CallInst*> FindF64MathCalls(llvm::Module& module) {
  std::vector<llvm::CallInst*> calls;
  for (llvm::Function& function : module) {
    if (function.getCallingConv() != llvm::CallingConv::PTX_Kernel) continue;
    for (llvm::Instruction& instruction : llvm::instructions(function)) {
      auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
      const llvm::Function* callee = call ? call->getCalledFunction() : nullptr;
      if (callee && !callee->isDeclaration() && call->getType()->isDoubleTy()) calls.push_back(call);
    }
  }
  return calls;
}

// Many of libdevice's f64 functions divide, which is a further call, so they would save registers to memory for each
// element. Those of f32 stay calls, which keeps a kernel of many lanes small.
absl::Status InlineF64Math(llvm::Module& module) {
  if (FindF64MathCalls(module).empty()) return absl::OkStatus();
  // A call can be merged or hoisted as a whole, but its branches cannot.
  llvm::legacy::PassManager passes;
  AddCleanupPasses(passes);
  passes.run(module);
  const std::vector<llvm::CallInst*> calls = FindF64MathCalls(module);
  if (calls.size() > kMaxInlinedCalls) return absl::OkStatus();
  for (llvm::CallInst* call : calls) {
    llvm::Function* callee = call->getCalledFunction();
    llvm::InlineFunctionInfo info;
    const llvm::InlineResult result = llvm::InlineFunction(*call, info);
    if (!result.isSuccess()) return Internal("cannot inline a function of libdevice: ", result.getFailureReason());
    if (callee->use_empty()) callee->eraseFromParent();
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> GenerateMachineCode(llvm::Module& module, const options::Target& target) {
  thread_local std::map<std::string, std::unique_ptr<llvm::TargetMachine>> machines;
  std::unique_ptr<llvm::TargetMachine>& machine = machines[target.ToString()];
  if (!machine) {
    HF_ASSIGN_OR_RETURN(machine, NewMachine(target));
  }
  const bool gpu = target.is_gpu();
  module.setTargetTriple(machine->getTargetTriple());
  module.setDataLayout(machine->createDataLayout());
  std::string fault;
  llvm::raw_string_ostream faults(fault);
  if (llvm::verifyModule(module, &faults)) return Internal("a generated kernel is malformed: ", fault);
  if (gpu) {
    HF_RETURN_IF_ERROR(LinkLibdevice(module));
    HF_RETURN_IF_ERROR(InlineF64Math(module));
  }

  llvm::legacy::PassManager passes;
  // Without the CPU's description, LLVM takes every masked access for illegal, and gives each lane a branch.
  if (!gpu) passes.add(llvm::createTargetTransformInfoWrapperPass(machine->getTargetIRAnalysis()));
  AddCleanupPasses(passes);
  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  if (machine->addPassesToEmitFile(passes, stream, nullptr,
                                   gpu ? llvm::CodeGenFileType::AssemblyFile : llvm::CodeGenFileType::ObjectFile)) {
    return Internal("LLVM cannot write code for ", target.name);
  }
  passes.run(module);
  return std::string(bytes);
}

}  // namespace hlofarm::backends
