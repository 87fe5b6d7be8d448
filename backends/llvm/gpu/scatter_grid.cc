#include "backends/llvm/gpu/scatter_grid.h"

#include <algorithm>
#include <numeric>

#include "backends/llvm/fusion_emitter.h"
#include "compiler/fusion/fusion.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/scatters.h"

namespace hlofarm::backends {
namespace {

constexpr int kFirstSmWithVectorAtomics = 90;
constexpr int64_t kWidestAtomicLanes = 4;
// This much of the operand stays in the L2 cache while the updates stream through it.
constexpr int64_t kCachedBytes = 16 << 20;
constexpr int64_t kMinColumnsInPass = 32;
// Only one of the threads that compete for an element gets ahead, and the others slow it down.
constexpr int64_t kMaxThreadsPerElement = 4;

// A thread takes up to this many rows of updates, as long as that leaves this many threads.
constexpr int64_t kMaxRowsOfThread = 8;
constexpr int64_t kMinThreads = 1 << 15;
// With fewer columns, threads that take several rows each would use only a part of each sector that they load.
constexpr int64_t kMinColumnsToCombine = 8;

const Instruction& ScatterOf(const Computation& body) { return *compiler::ShapeOfKernel(body).update; }

// Whether each block should take one of the batches, and keep that batch's part of the operand in shared memory.
bool HasSharedBins(const Computation& body) {
  const Instruction& scatter = ScatterOf(body);
  const auto& attr = scatter.attr<compiler::IndexingAttr>();
  if (!scatter.is_array() || attr.operand_batching_dims.empty() || attr.operand_batching_dims[0] != 0 ||
      attr.indices_batching_dims[0] != 0 || Contains(attr.window_dims, 0)) {
    return false;
  }
  const int64_t batches = scatter.shape.dims[0];
  const int64_t updates = body.shape(scatter.operands.back()).Count();
  constexpr int64_t kMinUpdatesInBlock = 256;
  return batches >= compiler::kMinSharedBatches && scatter.shape.Bytes() / batches <= compiler::kMaxSharedBinBytes &&
         updates >= std::max(2 * scatter.shape.Count(), kMinUpdatesInBlock * batches);
}

Launch EmitWithSharedBins(CodeBuilder& code, const Computation& body, const IterationSpace& space,
                          std::vector<llvm::Value*> addresses, int64_t block_threads) {
  const Shape& target = ScatterOf(body).shape;
  const Launch launch{.blocks = target.dims[0], .threads = std::min(4 * block_threads, kMaxBlockThreads)};
  const int64_t bins = target.Count() / launch.blocks;
  const int64_t updates = space.count / launch.blocks;
  const Index thread = ThreadIndex(code, launch.threads);
  const Index batch = BlockIndex(code, launch.blocks);
  const KernelBuffer result{addresses.back(), target};
  const KernelBuffer shared = AddSharedArray(code, target.type, bins);

  EachInTurns(code, bins, thread, launch.threads,
              [&](const Index& bin) { code.Store(shared, bin, code.Load(result, batch * bins + bin), nullptr); });
  AddBarrier(code);
  // The emitter sees a result of which this block's part is the shared array.
  addresses.back() = code.Address(shared, code.Emit(batch * -bins));
  FusionEmitter emitter(code, body, space, addresses);
  EachInTurns(code, updates, thread, launch.threads,
              [&](const Index& update) { emitter.EmitResults(batch * updates + update, nullptr); });
  AddBarrier(code);
  EachInTurns(code, bins, thread, launch.threads,
              [&](const Index& bin) { code.Store(result, batch * bins + bin, code.Load(shared, bin), nullptr); });
  return launch;
}

// Returns how many of a window's columns the grid takes for all the updates, before it goes on to the next columns.
int64_t ColumnsInPass(const Instruction& scatter, const Dims& updates) {
  const Shape& target = scatter.shapes()[0];
  int64_t columns = updates.back();
  if (!Contains(scatter.attr<compiler::IndexingAttr>().window_dims, std::ssize(updates) - 1) ||
      columns != target.dims.back() || Product(updates) < target.Count()) {
    return columns;
  }
  while (target.Bytes() / updates.back() * columns > kCachedBytes && columns % (2 * kMinColumnsInPass) == 0)
    columns /= 2;
  return columns;
}

// Whether one instruction can add neighbouring lanes. They are aligned only in a window that fills the last dimension.
bool AddsVectors(const Computation& body, int sm) {
  const Instruction& scatter = ScatterOf(body);
  return sm >= kFirstSmWithVectorAtomics && CombinerOf(*scatter.bodies[0]) == Opcode::kAdd &&
         scatter.type() == Type::kF32 && scatter.shape.rank() > 0 &&
         body.shape(scatter.operands.back()).dims.back() == scatter.shape.dims.back();
}

// Returns how many successive rows of updates a thread takes. If the indices are sorted, most of them have the same
// destination, and need only one atomic instruction.
int64_t RowsOfThread(const Computation& body, int64_t chunks) {
  const Instruction& scatter = ScatterOf(body);
  const Dims& updates = body.shape(scatter.operands.back()).dims;
  if (CombinerOf(*scatter.bodies[0]) != Opcode::kAdd || BitWidth(scatter.type()) < 32 ||
      !Contains(scatter.attr<compiler::IndexingAttr>().window_dims, std::ssize(updates) - 1) ||
      updates.back() < kMinColumnsToCombine) {
    return 1;
  }
  int64_t rows = std::gcd(Product(updates) / updates.back(), kMaxRowsOfThread);
  while (rows > 1 && (chunks / rows < kMinThreads || rows * body.size() > kMaxUnrolledOps)) rows /= 2;
  return rows;
}

}  // namespace

int64_t MaxAtomicLanes(const Computation& body, int sm) {
  const Instruction& scatter = ScatterOf(body);
  if (!scatter.is_array() || HasSharedBins(body)) return 1;
  const bool can_spread = body.shape(scatter.operands.back()).dims.back() % kMinColumnsInPass == 0;
  return can_spread || AddsVectors(body, sm) ? kWidestAtomicLanes : 1;
}

Launch EmitScatterGrid(CodeBuilder& code, const Computation& body, const IterationSpace& space,
                       std::span<llvm::Value* const> addresses, int64_t block_threads) {
  if (HasSharedBins(body))
    return EmitWithSharedBins(code, body, space, {addresses.begin(), addresses.end()}, block_threads);
  const Instruction& scatter = ScatterOf(body);
  const int lanes = code.lanes();
  const int64_t rows = RowsOfThread(body, space.count / lanes);
  const int64_t chunks = space.count / lanes / rows;
  const bool may_retry_often = !CombinerOf(*scatter.bodies[0]) && !compiler::ReturnsUpdates(*scatter.bodies[0]);
  const int64_t threads =
      may_retry_often ? std::min(chunks, kMaxThreadsPerElement * scatter.shapes()[0].Count()) : chunks;
  const Launch launch{.blocks = CeilDiv(threads, block_threads), .threads = block_threads};

  const Dims& updates = body.shape(scatter.operands.back()).dims;
  const int64_t width = updates.back();
  const int64_t columns = ColumnsInPass(scatter, updates);
  // Lanes that are updated one by one lie apart, so that neighbouring threads still update neighbouring elements.
  const bool spreads = !AddsVectors(body, code.sm());
  IterationSpace in_rows = space;
  in_rows.unrolled = rows;
  in_rows.unrolled_stride = width;
  FusionEmitter emitter(code, body, in_rows, addresses);
  const Index thread = BlockIndex(code, launch.blocks) * launch.threads + ThreadIndex(code, launch.threads);
  EachInTurns(code, chunks, thread, launch.blocks * launch.threads, [&](const Index& chunk) {
    const Coordinates at =
        code.algebra.Unflatten(chunk, {width / columns, space.count / width / rows, columns / lanes});
    emitter.EmitResults(Offset(at, {columns, width * rows, spreads ? 1 : lanes}) +
                            code.algebra.Lane(lanes) * (spreads ? columns / lanes : 1),
                        nullptr);
  });
  return launch;
}

}  // namespace hlofarm::backends
