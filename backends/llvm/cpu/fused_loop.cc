// Emits a fused loop for a CPU. One thread takes all the steps of a tile, with its state on the stack or in registers.
#include "backends/llvm/fused_loop.h"

#include <algorithm>

#include "backends/llvm/cpu/kernel.h"
#include "backends/llvm/loop_emitter.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/Pass.h"
#include "llvm/Transforms/Scalar.h"

namespace hlofarm::backends {
namespace {

// A piece with up to this many elements uses no masks, which would keep its arrays out of registers.
constexpr int64_t kMaxUnmaskedElements = 16;
// A sum takes several vectors at a time, since each addition must wait for the one before.
constexpr int kVectorsInSums = 4;
// LLVM unrolls a loop fully if that gives no more instructions than this.
constexpr int kMaxUnrolledInstructions = 400;

int ChooseLanes(const Computation& body, int vector_lanes) {
  const IterationSpace space = AnalyzeIterationSpace(body, /*has_atomics=*/false);
  const int64_t run = space.rows > 0 ? space.count / space.rows : space.run;
  const int64_t dividing = run & -run;
  if (space.count <= kMaxUnmaskedElements) return static_cast<int>(std::min<int64_t>(dividing, vector_lanes));
  if (!space.has_loops) return vector_lanes;
  return static_cast<int>(std::clamp<int64_t>(dividing, vector_lanes, int64_t{kVectorsInSums} * vector_lanes));
}

// Once short loops are unrolled, small arrays are only read and written at fixed offsets, and can become registers.
void KeepStateInRegisters(llvm::Module& module) {
  llvm::legacy::PassManager passes;
  passes.add(llvm::createLoopUnrollPass(/*OptLevel=*/2, /*OnlyWhenForced=*/false, /*ForgetAllSCEV=*/false,
                                        kMaxUnrolledInstructions, /*Count=*/-1, /*AllowPartial=*/0, /*Runtime=*/0,
                                        /*UpperBound=*/0, /*AllowPeeling=*/0));
  passes.add(llvm::createSROAPass());
  passes.run(module);
}

class CpuLoopEmitter final : public LoopEmitter {
 public:
  CpuLoopEmitter(CpuFunction& function, const compiler::LoopProgram& program, int vector_lanes)
      : LoopEmitter(function.code(), program, function.addresses()), vector_lanes_(vector_lanes) {}

 private:
  llvm::Value* AllocateLocal(int64_t bytes) override {
    llvm::BasicBlock& entry = code().ir.GetInsertBlock()->getParent()->getEntryBlock();
    llvm::IRBuilder<> ir(&entry, entry.begin());
    llvm::AllocaInst* memory = ir.CreateAlloca(llvm::ArrayType::get(ir.getInt8Ty(), bytes));
    memory->setAlignment(llvm::Align(compiler::kLoopAlignment));
    return memory;
  }

  void EmitPiece(const Computation& body, std::span<llvm::Value* const> addresses) override {
    CpuLoops loops = PlanCpuLoops(body, ChooseLanes(body, vector_lanes_));
    loops.blocks = 1;  // No other thread shares the piece.
    WithLanes(loops.lanes, loops.space.wide_indices, [&](CodeBuilder& inner) {
      FusionEmitter emitter(inner, body, loops.space, addresses);
      inner.Each(loops.items(), [&](const Index& item) { EmitCpuItem(inner, emitter, loops, item); });
    });
  }

  void EmitCopy(llvm::Value* from, llvm::Value* to, int64_t bytes) override {
    code().ir.CreateMemCpy(to, llvm::Align(1), from, llvm::Align(1), bytes);
  }

  int vector_lanes_;
};

}  // namespace

absl::StatusOr<artifact::CpuKernel> CompileCpuLoop(const compiler::LoopProgram& program,
                                                   const options::Target& target) {
  CpuFunction function(target, program.arguments + 1, /*lanes=*/1, /*wide_indices=*/true);
  CpuLoopEmitter emitter(function, program, DefaultKernelOptions(target).max_lanes);
  const int64_t tiles = program.tiles.count();
  const double operations = compiler::TallySteps(program, target.device()).cost * static_cast<double>(tiles);
  return function.Finish(tiles, operations, [&](const Index& tile) { emitter.EmitTile(tile); }, KeepStateInRegisters);
}

}  // namespace hlofarm::backends
