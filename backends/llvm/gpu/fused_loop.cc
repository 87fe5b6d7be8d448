// Emits a fused loop for a GPU. One block takes all the steps of a tile, with its state in shared memory and a barrier
// after each step.
#include "backends/llvm/fused_loop.h"

#include <algorithm>
#include <bit>

#include "backends/llvm/gpu/threads.h"
#include "backends/llvm/loop_emitter.h"
#include "compiler/fusion/fusion.h"

namespace hlofarm::backends {
namespace {

// Several tiles share a multiprocessor, so their blocks are smaller.
constexpr int64_t kMaxThreadsOfTile = 256;
constexpr int kMaxLanes = 4;
constexpr int64_t kWidestCopyBytes = 8;
// A row that spans warps takes shared memory for its totals. This many fit beside the state.
constexpr int64_t kMaxSharedTotals = 24;

int64_t ChooseThreads(const compiler::LoopProgram& program) {
  int64_t count = kWarpSize;
  for (const compiler::Body& piece : program.pieces) count = std::max(count, ShapeOfKernel(*piece).count);
  return std::min<int64_t>(std::bit_ceil<uint64_t>(count),
                           program.tiles.count() > 1 ? kMaxThreadsOfTile : kMaxBlockThreads);
}

class GpuLoopEmitter final : public LoopEmitter {
 public:
  GpuLoopEmitter(CodeBuilder& code, const compiler::LoopProgram& program, std::span<llvm::Value* const> arguments,
                 int64_t threads)
      : LoopEmitter(code, program, arguments), threads_(threads) {}

 private:
  llvm::Value* AllocateLocal(int64_t bytes) override {
    // An atomic update of a narrow element reads the whole word around it.
    llvm::GlobalVariable* memory =
        AddSharedMemory(code(), llvm::ArrayType::get(code().ir.getInt8Ty(), RoundUp(bytes, compiler::kLoopAlignment)));
    memory->setAlignment(llvm::Align(compiler::kLoopAlignment));
    return memory;
  }

  void EmitPiece(const Computation& body, std::span<llvm::Value* const> addresses) override {
    const IterationSpace space = AnalyzeIterationSpace(body, /*has_atomics=*/true);
    int lanes = space.atomic ? 1 : kMaxLanes;
    while (lanes > 1 && (space.run % lanes != 0 || space.count / lanes < threads_)) lanes /= 2;
    WithLanes(lanes, space.wide_indices, [&](CodeBuilder& inner) {
      FusionEmitter emitter(inner, body, space, addresses);
      EmitInOneBlock(inner, emitter, space, threads_, ChooseMaxTeam(body, space));
    });
  }

  // A team spans warps only if the block takes all rows at once, so its totals are written once between two barriers.
  int64_t ChooseMaxTeam(const Computation& body, const IterationSpace& space) {
    if (space.rows == 0 || threads_ / space.rows < 2 * kWarpSize) return kWarpSize;
    for (const std::vector<Value>& phase : space.phases) {
      for (const Value reduce : phase) shared_totals_ += std::ssize(body[reduce].shapes());
    }
    return shared_totals_ > kMaxSharedTotals ? kWarpSize : std::bit_floor<uint64_t>(threads_ / space.rows);
  }

  void EmitCopy(llvm::Value* from, llvm::Value* to, int64_t bytes) override {
    auto& ir = code().ir;
    const int64_t width = std::min(bytes & -bytes, kWidestCopyBytes);
    llvm::Type* word = ir.getIntNTy(width * CHAR_BIT);
    EachInTurns(code(), bytes / width, ThreadIndex(code(), threads_), threads_, [&](const Index& position) {
      llvm::Value* offset = code().Emit(position);
      llvm::Value* copy = ir.CreateAlignedLoad(word, ir.CreateGEP(word, from, offset), llvm::Align(width));
      ir.CreateAlignedStore(copy, ir.CreateGEP(word, to, offset), llvm::Align(width));
    });
  }

  void Synchronize() override { AddBarrier(code()); }

  int64_t threads_;
  int64_t shared_totals_ = 0;
};

}  // namespace

absl::StatusOr<artifact::GpuKernel> CompileGpuLoop(const compiler::LoopProgram& program,
                                                   const options::Target& target) {
  GpuFunction function(target, "loop", program.arguments + 1, /*lanes=*/1, /*wide_indices=*/true);
  const int64_t tiles = program.tiles.count();
  const int64_t threads = ChooseThreads(program);
  GpuLoopEmitter(function.code(), program, function.addresses(), threads).EmitTile(BlockIndex(function.code(), tiles));
  return function.Finish(tiles, threads);
}

}  // namespace hlofarm::backends
