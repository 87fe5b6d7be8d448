// The loops of a CPU kernel. A work item is a row, or a block of a run; lanes past its end are masked off.
#include <algorithm>
#include <bit>

#include "backends/llvm/cpu/function.h"
#include "backends/llvm/fused_body.h"
#include "backends/llvm/kernels.h"
#include "backends/llvm/row_totals.h"

namespace hlofarm {
namespace {

constexpr int64_t kMaxBlockElements = 4096;
constexpr int64_t kShortestVectorRun = 4;

class CpuLoops {
 public:
  CpuLoops(Code& code, FusedBody& fused, const Walk& walk)
      : code_(code), fused_(fused), walk_(walk), chunks_(CeilDiv(walk.run, code.lanes())) {
    // An element with a loop of its own is a lot of work already.
    const int64_t block = walk.has_loops ? 4 * code.lanes() : kMaxBlockElements;
    blocks_ = walk.rows > 0 ? 1 : CeilDiv(walk.run, block);
  }

  int64_t items() const { return walk_.count / walk_.run * blocks_; }

  void Emit(const Index& item) { walk_.rows > 0 ? EmitRow(item) : EmitBlock(item); }

 private:
  // The lanes of one chunk of a run: their position, and which of them exist.
  std::pair<Index, Lanes> Chunk(const Index& run, const Index& chunk) {
    const Index column = chunk * code_.lanes() + code_.algebra.Lane(code_.lanes());
    return {run * walk_.run + code_.algebra.Assume(column, walk_.run), code_.InRange(column, walk_.run)};
  }

  LanesList Produce(const Index& run, const Index& chunk) {
    const auto [position, mask] = Chunk(run, chunk);
    fused_.Produce(position, mask);
    return {};
  }

  void ProduceRun(const Index& run) {
    code_.Repeat(chunks_, {}, [&](const Index& chunk, const LanesList&) { return Produce(run, chunk); });
  }

  void EmitBlock(const Index& item) {
    const auto [run, block] = code_.algebra.Divide(item, blocks_);
    if (blocks_ == 1) return ProduceRun(run);
    const int64_t per_block = CeilDiv(chunks_, blocks_);
    llvm::Value* end = code_.ir.CreateBinaryIntrinsic(llvm::Intrinsic::smin, code_.Emit(block * per_block + per_block),
                                                      code_.Number(chunks_));
    code_.Loop(code_.Emit(block * per_block), end, {}, [&](llvm::Value* chunk, const LanesList&) {
      return Produce(run, code_.algebra.Variable(chunk, {0, chunks_ - 1}));
    });
  }

  void EmitRow(const Index& row) {
    for (const std::vector<Value>& phase : walk_.phases) {
      RowTotals totals(code_, fused_, phase);
      totals.Finish(totals.MergeLanes(totals.OfChunks(chunks_, [&](const Index& chunk) {
        const auto [position, mask] = Chunk(row, chunk);
        return totals.Of(position, mask);
      })));
    }
    fused_.ProduceRow(row, nullptr);
    const Computation& body = fused_.body();
    if (std::ranges::any_of(body.results, [&](Value result) { return body.shape(result).Count() == walk_.count; }))
      ProduceRun(row);
  }

  Code& code_;
  FusedBody& fused_;
  const Walk& walk_;
  int64_t chunks_;  // In a run.
  int64_t blocks_;  // In a run.
};

}  // namespace

absl::StatusOr<CpuKernel> CompileCpuKernel(const Computation& body, const Target& target,
                                           const KernelOptions& options) {
  Walk walk = PlanWalk(body, /*has_atomics=*/false);
  if (walk.rows > 0) walk.run = walk.count / walk.rows;
  if (walk.run < kShortestVectorRun && walk.may_cross_runs) walk.run = walk.count;
  const int lanes = walk.run < kShortestVectorRun
                        ? 1
                        : static_cast<int>(std::min<uint64_t>(options.max_lanes, std::bit_ceil<uint64_t>(walk.run)));

  CpuFunction function(target, body.parameters.size() + body.results.size(), lanes, walk.wide_indices);
  FusedBody fused(function.code(), body, walk, function.addresses());
  CpuLoops loops(function.code(), fused, walk);
  return function.Finish(loops.items(), walk.operations * options.max_lanes / lanes,
                         [&](const Index& item) { loops.Emit(item); });
}

}  // namespace hlofarm
