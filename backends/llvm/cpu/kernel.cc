// Emits the loops of a CPU kernel. A work item is a row, or a block of a run; lanes past its end are masked off.
#include "backends/llvm/cpu/kernel.h"

#include <algorithm>
#include <bit>
#include <ranges>

#include "backends/llvm/cpu/architecture.h"
#include "backends/llvm/llvm_backend.h"
#include "backends/llvm/row_reducer.h"
#include "backends/llvm/transpose_tiles.h"
#include "compiler/ir/reductions.h"
#include "runtime/device/compatibility.h"

namespace hlofarm::backends {
namespace {

constexpr int64_t kMaxBlockElements = 4096;
constexpr int64_t kMinChunksInBlock = 4;
// A block has about this many operations at most, so that the threads can share a short run of costly elements.
constexpr double kMaxBlockOperations = 32'768;
// A math function takes about this many operations more than an iteration space counts for it.
constexpr double kOperationsInMath = 24;
// Each block of a scatter's columns passes over all the updates, so they are few, and span several cache lines.
constexpr int64_t kMaxBlocksOfScatter = 16;
constexpr int64_t kMinBlockOfScatter = 128;
constexpr int64_t kMinVectorRun = 4;
// Masks cost a kernel of up to this many instructions much of its time, so the end of a run gets a copy of its code.
constexpr int kMaxPeeledSize = 24;
constexpr int64_t kMinChunksToPeel = 3;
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

// Whether the op is a function such as exp, rather than a division or a root, which are single instructions.
bool IsMathFunction(const Instruction& op) {
  return Has(op.opcode, compiler::kElementwise) && Has(op.opcode, compiler::kCostly) && IsFloat(op.type()) &&
         op.opcode != Opcode::kDivide && op.opcode != Opcode::kSqrt && op.opcode != Opcode::kRsqrt;
}

// Whether vectors of that many lanes leave at most a quarter of them idle over a run.
bool MostlyFills(int64_t run, int lanes) { return 4 * run >= 3 * RoundUp(run, lanes); }

// A reduction of columns takes several vectors at once, as far as its body leaves registers. It then uses whole cache
// lines of each row, and has independent totals to work on.
int LanesForColumns(const Computation& body, const IterationSpace& space, int max_lanes) {
  constexpr int kMaxLanes = 32;
  constexpr int kMaxLanesTimesOps = 640;
  const bool reduces_columns = std::ranges::any_of(body.instructions, [&](const Instruction& op) {
    if (op.opcode != Opcode::kReduce) return false;
    const Shape& input = body.shape(op.operands[0]);
    return ReducedLength(op, input) >= compiler::kMinRowLength && op.dims().back() < input.rank() - 1;
  });
  if (!reduces_columns || space.rows > 0 || !space.may_cross_runs) return max_lanes;
  int lanes = max_lanes;
  for (int more = 2 * lanes; more <= kMaxLanes && more * body.size() <= kMaxLanesTimesOps; more *= 2) {
    if (MostlyFills(space.run, more)) lanes = more;
  }
  return lanes;
}

// A vector holds more elements of a kernel that computes only narrow integers. That pays if the runs are long.
int LanesForNarrowIntegers(const Computation& body, const IterationSpace& space, int max_lanes) {
  constexpr int kMinChunks = 8;
  constexpr int kMaxLanes = 32;
  if (space.rows > 0 || space.has_loops || space.unrolled > 1 || !space.may_cross_runs) return max_lanes;
  int widest = 1;
  for (const Instruction& op : body.instructions) {
    if (op.shape.Count() == 1) continue;
    if (IsFloat(op.type()) || op.opcode == Opcode::kTranspose || op.opcode == Opcode::kGather) return max_lanes;
    widest = std::max(widest, ByteWidth(op.type()));
  }
  int lanes = std::min(max_lanes * ByteWidth(Type::kF32) / widest, kMaxLanes);
  while (lanes > max_lanes && space.run % lanes != 0 && space.run < kMinChunks * lanes) lanes /= 2;
  return std::max(lanes, max_lanes);
}

// The same holds for a scatter of rows of narrow integers, whatever the type of its indices.
int LanesForScatter(const Computation& body, const IterationSpace& space, int max_lanes) {
  constexpr int kMaxLanes = 32;
  const Type type = body.shape(body.results[0]).type;
  if (space.steps == 1 || body.results.size() > 1 || IsFloat(type)) return max_lanes;
  int lanes = std::min(max_lanes * ByteWidth(Type::kF32) / ByteWidth(type), kMaxLanes);
  while (lanes > max_lanes && space.run % lanes != 0) lanes /= 2;
  return std::max(lanes, max_lanes);
}

// A math function is a long chain of instructions that wait for each other, so a core works on two vectors in little
// more time than on one.
int LanesForMath(const Computation& body, const IterationSpace& space, int max_lanes) {
  constexpr int64_t kMinCount = 128;
  const int more = 2 * max_lanes;
  const bool gains = std::ranges::any_of(body.instructions, IsMathFunction) && space.count >= kMinCount &&
                     space.unrolled == 1 && space.steps == 1 && MostlyFills(space.run, more);
  return gains ? more : max_lanes;
}

// The lanes of a short run with loops, as in a batch of 3x3 dots, would be gathered one by one. It is faster to give
// each position all the elements of the last dimensions, as scalar code in which every index is a constant offset.
void UnrollLastDims(const Computation& body, IterationSpace& space) {
  constexpr int64_t kMaxElements = 16;
  if (space.run >= kMinVectorRun || !space.has_loops || space.rows > 0 || !space.may_cross_runs) return;
  int64_t terms = 1;
  for (const Instruction& op : body.instructions) {
    if (IsMathFunction(op)) return;
    if (op.opcode == Opcode::kReduce) terms = std::max(terms, ReducedLength(op, body.shape(op.operands[0])));
  }
  if (terms > kMaxShuffledStride) return;
  const int64_t limit = std::min(kMaxElements, 2 * kMaxUnrolledOps / (terms * body.size()));
  int64_t elements = 1;
  for (const int64_t size : body.shape(body.results[0]).dims | std::views::reverse) {
    if (elements * size > limit) break;
    elements *= size;
  }
  if (elements < space.run || elements == 1) return;
  space.unrolled = elements;
  space.count /= elements;
  space.run = 1;
  space.may_cross_runs = false;
}

// Short rows that are reversed as wholes, like the pixels of a flipped image, would be gathered one element at a time.
// With a lane for each row, whole vectors are loaded and shuffled.
void UnrollReversedRows(const Computation& body, IterationSpace& space) {
  const Dims& sizes = body.shape(body.results[0]).dims;
  const int64_t last = std::ssize(sizes) - 1;
  if (space.unrolled > 1 || space.has_loops || space.rows > 0 || !space.may_cross_runs || last < 1) return;
  const bool reverses_rows = std::ranges::any_of(body.instructions, [&](const Instruction& op) {
    return op.opcode == Opcode::kReverse && op.shape.dims == sizes && Contains(op.dims(), last - 1) &&
           !Contains(op.dims(), last);
  });
  const int64_t row = sizes[last];
  if (!reverses_rows || row == 1 || row > kMaxShuffledStride || row * body.size() > kMaxUnrolledOps) return;
  if (space.run != row * sizes[last - 1] || sizes[last - 1] < compiler::kMinRowLength) return;
  space.unrolled = row;
  space.run /= row;
  space.count /= row;
}

absl::StatusOr<artifact::CpuKernel> CompileInTiles(const Computation& body, const IterationSpace& space,
                                                   const options::Target& target, int max_lanes) {
  CpuFunction function(target, body.parameters.size() + body.results.size(), std::min(max_lanes, kMaxTileLanes),
                       space.wide_indices);
  FusionEmitter emitter(function.code(), body, space, function.addresses());
  TransposeTiles tiles(function.code(), emitter, space);
  return function.Finish(tiles.count(), space.operations,
                         [&](const Index& tile) { tiles.EmitOnCpu(tile, function.addresses()); });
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
                                                        const std::function<void(const Index&)>& emit_item,
                                                        void (*optimize)(llvm::Module&)) {
  llvm::Value* begin = code_.ir.CreateTrunc(function_->getArg(1), code_.index_type());
  llvm::Value* end = code_.ir.CreateTrunc(function_->getArg(2), code_.index_type());
  code_.If(code_.ir.CreateICmpSLT(begin, end), [&] { code_.EachBetween(begin, end, items, emit_item); });
  code_.ir.CreateRetVoid();
  if (optimize) optimize(module_);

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

CpuLoops PlanCpuLoops(const Computation& body, int max_lanes) {
  IterationSpace space = AnalyzeIterationSpace(body, /*has_atomics=*/false);
  for (const Instruction& op : body.instructions) {
    if (IsMathFunction(op)) space.operations += kOperationsInMath * static_cast<double>(op.shape.Count());
  }
  UnrollShortDim(body, space);
  UnrollLastDims(body, space);
  UnrollReversedRows(body, space);
  const int wider = LanesForNarrowIntegers(body, space, LanesForColumns(body, space, max_lanes));
  if (space.rows > 0) space.run = space.count / space.rows;
  if (space.run < kMinVectorRun && space.may_cross_runs) space.run = space.count;
  // A run of under two vectors goes through its loops once, and then has a constant mask.
  const bool is_one_chunk = space.has_loops && space.rows == 0 && space.steps == 1 && space.run < 2 * max_lanes;
  max_lanes = std::max({wider, is_one_chunk ? 2 * max_lanes : 1, LanesForMath(body, space, max_lanes),
                        LanesForScatter(body, space, max_lanes)});
  const auto widest = static_cast<int>(std::min<uint64_t>(max_lanes, std::bit_ceil<uint64_t>(space.run)));
  const int lanes = space.run < kMinVectorRun ? 1 : widest;
  const auto affordable =
      static_cast<int64_t>(kMaxBlockOperations * static_cast<double>(space.count) / std::max(space.operations, 1.0));
  int64_t block_size = std::max(std::min(RoundUp(affordable, lanes), kMaxBlockElements), kMinChunksInBlock * lanes);
  if (space.steps > 1) block_size = RoundUp(std::max(space.run / kMaxBlocksOfScatter, kMinBlockOfScatter), lanes);
  const int64_t blocks = space.rows > 0 ? 1 : CeilDiv(space.run, block_size);
  return {std::move(space), lanes, blocks};
}

void EmitCpuItem(CodeBuilder& code, FusionEmitter& emitter, const CpuLoops& loops, const Index& item) {
  const Computation& body = emitter.body();
  const auto& [space, lanes, blocks] = loops;
  const int64_t chunks = CeilDiv(space.run, lanes);
  const auto [run, block] = space.rows > 0 ? IndexAlgebra::Division{item, 0} : code.algebra.Divide(item, blocks);
  // Returns the position of one vector-sized chunk of the run, and the mask of its lanes that lie inside the run.
  const auto locate = [&](const Index& chunk) -> std::pair<Index, Lanes> {
    const Index column = chunk * lanes + code.algebra.Lane(lanes);
    return {run * space.run + code.algebra.Assume(column, space.run), code.InRange(column, space.run)};
  };
  if (space.rows > 0) {
    for (const std::vector<Value>& phase : space.phases) {
      RowReducer reducer(code, emitter, phase);
      reducer.Finish(reducer.MergeLanes(reducer.OfChunks(chunks, [&](const Index& chunk) {
        const auto [position, mask] = locate(chunk);
        return reducer.Of(position, mask);
      })));
    }
    emitter.EmitRowResults(run, nullptr);
    if (std::ranges::none_of(body.results, [&](Value value) { return body.shape(value).Count() == space.count; }))
      return;
  }
  // A scatter takes each window's part of the block at once, so that it uses whole cache lines.
  code.Each(space.steps, [&](const Index& step) {
    const auto emit_chunk = [&](const Index& chunk) {
      const auto [position, mask] = locate(chunk);
      if (space.steps > 1) return emitter.EmitScatterStep(position, step, mask);
      emitter.EmitResults(position, mask);
    };
    const bool peels = space.run % lanes != 0 && chunks >= kMinChunksToPeel && body.size() <= kMaxPeeledSize;
    const int64_t looped = peels ? chunks - 1 : chunks;
    if (blocks == 1) {
      code.Each(looped, emit_chunk);
    } else {
      const int64_t per_block = CeilDiv(chunks, blocks);
      llvm::Value* begin = code.Emit(block * per_block);
      llvm::Value* end = code.AtMost(code.Emit(block * per_block + per_block), looped);
      code.If(peels ? code.ir.CreateICmpSLT(begin, end) : nullptr,
              [&] { code.EachBetween(begin, end, looped, emit_chunk); });
    }
    if (!peels) return;
    // If the chunk's number were known, the position of a last element that is alone would lose its lane.
    const Index last = code.Variable(code.IndexConstant(looped), {0, looped});
    code.If(code.InRange(Index(blocks - 1) - block, 1), [&] { emit_chunk(last); });
  });
}

absl::StatusOr<artifact::CpuKernel> CompileCpuKernel(const Computation& body, const options::Target& target,
                                                     const KernelOptions& options) {
  const CpuLoops loops = PlanCpuLoops(body, options.max_lanes);
  if (TransposeTiles::Suit(body, loops.space)) return CompileInTiles(body, loops.space, target, options.max_lanes);
  CpuFunction function(target, body.parameters.size() + body.results.size(), loops.lanes, loops.space.wide_indices);
  FusionEmitter emitter(function.code(), body, loops.space, function.addresses());
  return function.Finish(loops.items(), loops.space.operations * std::max(options.max_lanes / loops.lanes, 1),
                         [&](const Index& item) { EmitCpuItem(function.code(), emitter, loops, item); });
}

}  // namespace hlofarm::backends
