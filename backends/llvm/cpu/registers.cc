#include "backends/llvm/cpu/registers.h"

#include "llvm/IR/InlineAsm.h"

namespace hlofarm::backends {
namespace {

// Cuts two vectors into runs of `run` lanes, and swaps the odd runs of the first with the even ones of the second.
void SwapRuns(CodeBuilder& code, Lanes& first, Lanes& second, int run) {
  const auto lanes = static_cast<int>(llvm::cast<llvm::FixedVectorType>(first->getType())->getNumElements());
  llvm::SmallVector<int, 16> even;
  llvm::SmallVector<int, 16> odd;
  for (int lane = 0; lane < lanes; ++lane) {
    even.push_back((lane & run) == 0 ? lane : lanes + lane - run);
    odd.push_back(even.back() + run);
  }
  Lanes even_runs = code.ir.CreateShuffleVector(first, second, even);
  second = code.ir.CreateShuffleVector(first, second, odd);
  first = even_runs;
}

}  // namespace

void FreeVectorRegisters(CodeBuilder& code, const CpuTraits& cpu) {
  std::string clobbers;
  for (int number = 0; number < cpu.vector_registers; ++number)
    Append(clobbers, number == 0 ? "" : ",", "~{", cpu.vector_register_prefix, number, "}");
  code.ir.CreateCall(
      llvm::InlineAsm::get(llvm::FunctionType::get(code.ir.getVoidTy(), false), "", clobbers, /*hasSideEffects=*/true));
}

LanesList TransposeSquare(CodeBuilder& code, LanesList lines) {
  const auto side = static_cast<int>(lines.size());
  for (int run = side / 2; run > 0; run /= 2) {
    for (int line = 0; line < side; ++line) {
      if ((line & run) == 0) SwapRuns(code, lines[line], lines[line + run], run);
    }
  }
  return lines;
}

Lanes SumEachLine(CodeBuilder& code, LanesList lines) {
  for (int run = static_cast<int>(lines.size()) / 2; run > 0; run /= 2) {
    for (int line = 0; line < run; ++line) {
      SwapRuns(code, lines[line], lines[line + run], run);
      lines[line] = code.ir.CreateFAdd(lines[line], lines[line + run]);
    }
  }
  return lines[0];
}

}  // namespace hlofarm::backends
