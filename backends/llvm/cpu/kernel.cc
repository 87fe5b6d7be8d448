// Emits the loops of a CPU kernel. A work item is a row, or a block of a run; lanes past its end are masked off.
#include <algorithm>
#include <bit>

#include "backends/llvm/cpu/function.h"
#include "backends/llvm/fusion_emitter.h"
#include "backends/llvm/llvm_backend.h"
#include "backends/llvm/row_reducer.h"

namespace hlofarm::backends {
namespace {

constexpr int64_t kMaxBlockElements = 4096;
constexpr int64_t kChunksInBlockWithLoops = 4;
constexpr int64_t kMinVectorRun = 4;

class CpuLoops {
 public:
  CpuLoops(CodeBuilder& code, FusionEmitter& emitter, const IterationSpace& space)
      : code_(code), emitter_(emitter), space_(space), chunks_(CeilDiv(space.run, code.lanes())) {
    // An element with a loop of its own is a lot of work already.
    const int64_t block = space.has_loops ? kChunksInBlockWithLoops * code.lanes() : kMaxBlockElements;
    blocks_ = space.rows > 0 ? 1 : CeilDiv(space.run, block);
  }

  int64_t items() const { return space_.count / space_.run * blocks_; }

  void Emit(const Index& item) {
    if (space_.rows > 0) return EmitRow(item);
    const auto [run, block] = code_.algebra.Divide(item, blocks_);
    if (blocks_ == 1) return EmitRun(run);
    const int64_t per_block = CeilDiv(chunks_, blocks_);
    llvm::Value* end = code_.AtMost(code_.Emit(block * per_block + per_block), chunks_);
    code_.EachBetween(code_.Emit(block * per_block), end, chunks_, [&](const Index& chunk) { EmitChunk(run, chunk); });
  }

 private:
  // Returns the position of one vector-sized chunk of a run, and the mask of its lanes that lie inside the run.
  std::pair<Index, Lanes> Chunk(const Index& run, const Index& chunk) {
    const Index column = chunk * code_.lanes() + code_.algebra.Lane(code_.lanes());
    return {run * space_.run + code_.algebra.Assume(column, space_.run), code_.InRange(column, space_.run)};
  }

  void EmitChunk(const Index& run, const Index& chunk) {
    const auto [position, mask] = Chunk(run, chunk);
    emitter_.EmitResults(position, mask);
  }

  void EmitRun(const Index& run) {
    code_.Each(chunks_, [&](const Index& chunk) { EmitChunk(run, chunk); });
  }

  void EmitRow(const Index& row) {
    for (const std::vector<Value>& phase : space_.phases) {
      RowReducer reducer(code_, emitter_, phase);
      reducer.Finish(reducer.MergeLanes(reducer.OfChunks(chunks_, [&](const Index& chunk) {
        const auto [position, mask] = Chunk(row, chunk);
        return reducer.Of(position, mask);
      })));
    }
    emitter_.EmitRowResults(row, nullptr);
    const Computation& body = emitter_.body();
    if (std::ranges::any_of(body.results, [&](Value result) { return body.shape(result).Count() == space_.count; }))
      EmitRun(row);
  }

  CodeBuilder& code_;
  FusionEmitter& emitter_;
  const IterationSpace& space_;
  int64_t chunks_;  // The number of chunks in a run.
  int64_t blocks_;  // The number of work items in a run.
};

}  // namespace

absl::StatusOr<artifact::CpuKernel> CompileCpuKernel(const Computation& body, const options::Target& target,
                                                     const KernelOptions& options) {
  IterationSpace space = AnalyzeIterationSpace(body, /*has_atomics=*/false);
  if (space.rows > 0) space.run = space.count / space.rows;
  if (space.run < kMinVectorRun && space.may_cross_runs) space.run = space.count;
  const auto widest = static_cast<int>(std::min<uint64_t>(options.max_lanes, std::bit_ceil<uint64_t>(space.run)));
  const int lanes = space.run < kMinVectorRun ? 1 : widest;

  CpuFunction function(target, body.parameters.size() + body.results.size(), lanes, space.wide_indices);
  FusionEmitter emitter(function.code(), body, space, function.addresses());
  CpuLoops loops(function.code(), emitter, space);
  return function.Finish(loops.items(), space.operations * options.max_lanes / lanes,
                         [&](const Index& item) { loops.Emit(item); });
}

}  // namespace hlofarm::backends
