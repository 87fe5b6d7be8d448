// Emits the thread grid of a GPU kernel. A thread takes a chunk of neighbouring elements, of 16 bytes where possible.
#include "backends/llvm/gpu/kernel.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "backends/cuda_toolkit.h"
#include "backends/llvm/gpu/scatter_grid.h"
#include "backends/llvm/gpu/threads.h"
#include "backends/llvm/llvm_backend.h"
#include "backends/llvm/row_reducer.h"
#include "backends/llvm/transpose_tiles.h"
#include "llvm/IR/IntrinsicsNVPTX.h"

namespace hlofarm::backends {
namespace {

constexpr int kWidestLoadBytes = 16;
constexpr int64_t kThreadsToFillDevice = 1 << 17;
// Up to this many chunks of a row stay in a thread's registers from one phase to the next.
constexpr int64_t kMaxHeldChunks = 4;
// This many threads read a whole sector of f32 between them.
constexpr int64_t kMinScalarTeam = 8;
// In a reduction that keeps its order, a thread takes up to this many neighbouring chunks, and elements, at a time.
// More would save shuffles, but spread a warp's loads over more cache lines.
constexpr int64_t kMaxAdjacentChunks = 4;
constexpr int64_t kMaxAdjacentElements = 8;
constexpr size_t kMaxOpsInName = 3;
constexpr size_t kDigitsInName = 6;
constexpr unsigned kSharedMemory = 3;

int ChooseLanes(const Computation& body, const IterationSpace& space, int max_lanes) {
  // Small arrays, such as a bias, do not decide the width of the loads.
  int narrowest = sizeof(double);
  for (const auto* values : {&body.parameters, &body.results}) {
    for (const Value value : *values) {
      if (body.shape(value).Count() * 4 >= space.count) narrowest = std::min(narrowest, ByteWidth(body[value].type()));
    }
  }
  int lanes = std::min(max_lanes, kWidestLoadBytes / narrowest);
  // A small kernel finishes sooner on more threads.
  const int64_t enough_threads = space.has_loops ? kThreadsToFillDevice : kThreadsToFillDevice / 8;
  while (lanes > 1 && (space.run % lanes != 0 || space.count / lanes < enough_threads)) lanes /= 2;
  return lanes;
}

// A warp's stores must fill whole sectors. So a short last dimension is unrolled only if one store takes all that a
// thread has. Otherwise the lanes run across it, and gather their operands from the cache.
void PlanShortDim(const Computation& body, IterationSpace& space) {
  IterationSpace unrolled = space;
  UnrollShortDim(body, unrolled);
  if (unrolled.unrolled > 1 && unrolled.unrolled_stride == 1) {
    int64_t bytes = 0;
    for (const Value result : body.results) bytes = std::max(bytes, unrolled.unrolled * ByteWidth(body[result].type()));
    if (kWidestLoadBytes % bytes != 0) {
      space.run = space.count;
      return;
    }
    unrolled.run = std::gcd(unrolled.run, kWidestLoadBytes / bytes);
  }
  space = std::move(unrolled);
}

// Names a kernel for profilers, by its first few notable ops and a digest that distinguishes it from others.
std::string KernelName(const Computation& body) {
  std::vector<std::string> words;
  for (const Instruction& op : body.instructions) {
    const bool is_notable =
        Has(op.opcode, compiler::kCostly) ||
        (Has(op.opcode, compiler::kMovesData) && op.opcode != Opcode::kReshape && op.opcode != Opcode::kBroadcast);
    const std::string word = absl::StrReplaceAll(ToAbsl(Name(op.opcode)), {{"-", "_"}});
    if (is_notable && words.size() < kMaxOpsInName && std::ranges::find(words, word) == words.end())
      words.push_back(word);
  }
  words.push_back(Digest::Of(Encode(body)).Hex().substr(0, kDigitsInName));
  return Cat("fusion_", absl::StrJoin(words, "_"));
}

// Assigns a kernel's elements to threads, and merges the threads' partial reductions.
class Grid {
 public:
  Grid(CodeBuilder& code, FusionEmitter& emitter, const IterationSpace& space, int64_t block_threads,
       int64_t max_team = kMaxBlockThreads)
      : code_(code), ir_(code.ir), emitter_(emitter), space_(space) {
    const int64_t held = teams_ * chunks_ < 2 * kThreadsToFillDevice ? 1 : 2;
    const auto wanted =
        static_cast<int64_t>(std::bit_ceil<uint64_t>(CeilDiv(chunks_, chunks_ <= kWarpSize ? 1 : held)));
    const bool takes_most = teams_ * 256 < kThreadsToFillDevice || block_threads == kMaxBlockThreads;
    team_size_ = std::min({wanted, max_team, takes_most ? kMaxBlockThreads : kMaxBlockThreads / 2});
    // Threads that load single elements of many short rows would spend most of their time on shuffles.
    while (code.lanes() == 1 && team_size_ > kMinScalarTeam && 2 * chunks_ <= kMaxHeldChunks * team_size_ &&
           chunks_ <= kMaxHeldChunks * kWarpSize && teams_ * team_size_ >= 4 * kThreadsToFillDevice) {
      team_size_ /= 2;
    }
    threads_ = std::max(team_size_, block_threads);
  }

  int64_t threads() const { return threads_; }
  int64_t blocks() const { return CeilDiv(teams_ * team_size_, threads_); }

  void Emit(const Index& block) {
    thread_ = ThreadIndex(code_, threads_);
    const auto [team_in_block, member] = code_.algebra.Divide(thread_, team_size_);
    const auto [team, exists] = Bounded(block * (threads_ / team_size_) + team_in_block, teams_);
    if (space_.rows > 0) return EmitRow(team, member, exists);
    code_.If(exists, [&] { emitter_.EmitResults(Position(team), nullptr); });
  }

 private:
  // Clamps an index to `size`, and returns it with the condition that it was in range. A thread past the end repeats
  // the last one's loads, since it must still take part in the shuffles.
  std::pair<Index, llvm::Value*> Bounded(const Index& index, int64_t size) {
    llvm::Value* inside = code_.InRange(index, size);
    if (!inside) return {index, nullptr};
    llvm::Value* clamped = ir_.CreateSelect(inside, code_.Emit(index), code_.IndexConstant(size - 1));
    return {code_.Variable(clamped, {0, size - 1}), inside};
  }

  Index Position(const Index& chunk) { return chunk * code_.lanes() + code_.algebra.Lane(code_.lanes()); }

  // The number of a chunk in a row, and the condition that it exists.
  using Chunk = std::pair<Index, llvm::Value*>;

  LanesList TotalsOf(RowReducer& reducer, const Index& row, const Chunk& chunk) {
    return reducer.Of(Position(row * chunks_ + chunk.first), chunk.second);
  }

  void EmitRow(const Index& row, const Index& member, llvm::Value* row_exists) {
    const int64_t turns = CeilDiv(chunks_, team_size_);
    const auto chunk_of = [&](const Index& turn) { return Bounded(member + turn * team_size_, chunks_); };
    std::vector<Chunk> held;
    for (int64_t turn = 0; turn < turns && turns <= kMaxHeldChunks; ++turn) held.push_back(chunk_of(turn));
    const auto warp_totals = [&](RowReducer& reducer) {
      if (reducer.keeps_order()) return WarpTotalsInOrder(reducer, row, member);
      LanesList own =
          held.empty()
              ? reducer.OfChunks(turns, [&](const Index& turn) { return TotalsOf(reducer, row, chunk_of(turn)); })
              : reducer.Empty();
      for (const Chunk& chunk : held) own = reducer.Merge(own, TotalsOf(reducer, row, chunk));
      return MergeNeighbours(reducer, reducer.MergeLanes(own), std::min(team_size_, kWarpSize));
    };
    for (const std::vector<Value>& phase : space_.phases) {
      RowReducer reducer(code_, emitter_, phase);
      reducer.Finish(MergeWarps(reducer, warp_totals(reducer)));
    }
    emitter_.EmitRowResults(row, code_.AndMasks(row_exists, code_.InRange(member, 1)));
    const auto produce = [&](const Chunk& chunk) {
      emitter_.EmitResults(Position(row * chunks_ + chunk.first), code_.AndMasks(row_exists, chunk.second));
    };
    for (const Chunk& chunk : held) produce(chunk);
    if (held.empty()) code_.Each(turns, [&](const Index& turn) { produce(chunk_of(turn)); });
  }

  // Each warp takes one contiguous part of the row, in rounds. In a round its threads take a few chunks each, side by
  // side, and merge them before they go on.
  LanesList WarpTotalsInOrder(RowReducer& reducer, const Index& row, const Index& member) {
    const int64_t width = std::min(team_size_, kWarpSize);
    const int64_t turns = CeilDiv(chunks_, team_size_);
    const int64_t adjacent =
        std::min(turns, std::clamp<int64_t>(kMaxAdjacentElements / code_.lanes(), 1, kMaxAdjacentChunks));
    const int64_t rounds = CeilDiv(turns, adjacent);
    const IndexAlgebra::Division warp = code_.algebra.Divide(member, width);
    const auto round_totals = [&](const Index& round) {
      const Index first = ((warp.quotient * rounds + round) * width + warp.remainder) * adjacent;
      LanesList own;
      for (int64_t step = 0; step < adjacent; ++step) {
        const LanesList next = reducer.MergeLanes(TotalsOf(reducer, row, Bounded(first + step, chunks_)));
        own = step == 0 ? next : reducer.Merge(own, next);
      }
      return MergeNeighbours(reducer, std::move(own), width);
    };
    return code_.FoldInBlocks(rounds, reducer.MergeLanes(reducer.Empty()), round_totals,
                              [&](const LanesList& a, const LanesList& b) { return reducer.Merge(a, b); });
  }

  llvm::Value* ShuffleXor(llvm::Value* value, int distance) {
    const unsigned bits = value->getType()->getPrimitiveSizeInBits();
    llvm::Value* whole =
        ir_.CreateZExt(ir_.CreateBitCast(value, ir_.getIntNTy(bits)), ir_.getIntNTy(std::max(bits, 32U)));
    llvm::Value* other = Integer(whole, 0);
    for (unsigned low = 0; low < bits; low += 32) {
      llvm::Value* word =
          ir_.CreateIntrinsic(llvm::Intrinsic::nvvm_shfl_sync_bfly_i32,
                              {ir_.getInt32(~0U), ir_.CreateTrunc(ir_.CreateLShr(whole, low), ir_.getInt32Ty()),
                               ir_.getInt32(distance), ir_.getInt32(kWarpSize - 1)});
      other = ir_.CreateOr(other, ir_.CreateShl(ir_.CreateZExt(word, whole->getType()), low));
    }
    return ir_.CreateBitCast(ir_.CreateTrunc(other, ir_.getIntNTy(bits)), value->getType());
  }

  LanesList MergeNeighbours(RowReducer& reducer, LanesList own, int64_t neighbours) {
    for (int distance = 1; distance < neighbours; distance *= 2) {
      LanesList other;
      for (llvm::Value* total : own) other.push_back(ShuffleXor(total, distance));
      if (reducer.keeps_order()) {
        // Both threads of a pair put the totals of the lower one first.
        llvm::Value* is_upper = ir_.CreateIsNotNull(ir_.CreateAnd(code_.Emit(thread_), distance));
        for (size_t slot = 0; slot < own.size(); ++slot) {
          llvm::Value* lower = ir_.CreateSelect(is_upper, other[slot], own[slot]);
          other[slot] = ir_.CreateSelect(is_upper, own[slot], other[slot]);
          own[slot] = lower;
        }
      }
      own = reducer.Merge(own, other);
    }
    return own;
  }

  // Merges the totals of a row's warps through shared memory. Every thread of the row receives the result.
  LanesList MergeWarps(RowReducer& reducer, LanesList own) {
    if (team_size_ <= kWarpSize) return own;
    const int64_t warps = team_size_ / kWarpSize;
    const auto [warp, place] = code_.algebra.Divide(thread_, kWarpSize);
    std::vector<llvm::Value*> tables;
    for (llvm::Value* total : own)
      tables.push_back(AddSharedMemory(code_, llvm::ArrayType::get(total->getType(), threads_ / kWarpSize)));
    const auto entry = [&](size_t slot, const Index& index) {
      return ir_.CreateGEP(own[slot]->getType(), tables[slot], code_.Emit(index));
    };
    code_.If(code_.InRange(place, 1), [&] {
      for (size_t slot = 0; slot < own.size(); ++slot) ir_.CreateStore(own[slot], entry(slot, warp));
    });
    AddBarrier(code_);
    const Index source =
        code_.algebra.Divide(warp, warps).quotient * warps + code_.algebra.Divide(place, warps).remainder;
    for (size_t slot = 0; slot < own.size(); ++slot)
      own[slot] = ir_.CreateLoad(own[slot]->getType(), entry(slot, source));
    return MergeNeighbours(reducer, std::move(own), warps);
  }

  CodeBuilder& code_;
  llvm::IRBuilder<>& ir_;
  FusionEmitter& emitter_;
  const IterationSpace& space_;
  // A team of threads takes one row. Without rows, each thread is a team and takes one chunk.
  const int64_t teams_ = space_.rows > 0 ? space_.rows : space_.count / code_.lanes();
  const int64_t chunks_ = space_.count / teams_ / code_.lanes();  // The number of chunks that a team takes.
  int64_t team_size_;
  int64_t threads_;  // The number of threads in a block.
  Index thread_;
};

// A device starts blocks at a fixed rate, which bounds a light kernel whose threads take only an element or two.
int64_t ThreadsForLanes(const Computation& body, const IterationSpace& space, int lanes, int64_t block_threads) {
  constexpr int kUsualLanes = 4;
  constexpr int kMaxLightSize = 96;
  const bool is_light = space.rows == 0 && !space.has_loops && body.size() <= kMaxLightSize;
  if (!is_light || space.count / lanes < 8 * kThreadsToFillDevice) return block_threads;
  return std::max(block_threads, std::min(block_threads * kUsualLanes / lanes, kMaxBlockThreads / 2));
}

Launch EmitGrid(CodeBuilder& code, const Computation& body, const IterationSpace& space,
                std::span<llvm::Value* const> addresses, int64_t block_threads) {
  if (space.atomic) return EmitScatterGrid(code, body, space, addresses, block_threads);
  FusionEmitter emitter(code, body, space, addresses);
  if (TransposeTiles::Suit(body, space)) {
    TransposeTiles tiles(code, emitter, space);
    const Launch launch{.blocks = tiles.count(), .threads = 2 * block_threads};
    tiles.EmitOnGpu(launch);
    return launch;
  }
  Grid grid(code, emitter, space, ThreadsForLanes(body, space, code.lanes(), block_threads));
  grid.Emit(BlockIndex(code, grid.blocks()));
  return {.blocks = grid.blocks(), .threads = grid.threads()};
}

// NVIDIA's assembler, from 12.8 to 13.0 at least, can lose the constant of an addition of two packed 16-bit integers.
std::string UnpackAdditions(const std::string& ptx) {
  std::string unpacked;
  for (const absl::string_view line : absl::StrSplit(ptx, '\n')) {
    if (!FromAbsl(line).starts_with("\tadd.s16x2")) {
      Append(unpacked, FromAbsl(line), "\n");
      continue;
    }
    const std::vector<std::string> words = absl::StrSplit(line, absl::ByAnyChar(" \t,;"), absl::SkipEmpty());
    Append(unpacked, "{ .reg .b32 a, b; .reg .b16 a<2>, b<2>; mov.b32 a, ", words.at(2), "; mov.b32 b, ", words.at(3),
           "; mov.b32 {a0, a1}, a; mov.b32 {b0, b1}, b; add.s16 a0, a0, b0; add.s16 a1, a1, b1; mov.b32 ", words.at(1),
           ", {a0, a1}; }\n");
  }
  return unpacked;
}

llvm::Function* NewEntry(llvm::Module& module, const std::string& name, size_t arguments) {
  const std::vector<llvm::Type*> pointers(arguments, llvm::PointerType::get(module.getContext(), kGlobalMemory));
  auto* signature = llvm::FunctionType::get(llvm::Type::getVoidTy(module.getContext()), pointers, false);
  llvm::Function* function = llvm::Function::Create(signature, llvm::Function::ExternalLinkage, name, module);
  function->setCallingConv(llvm::CallingConv::PTX_Kernel);
  function->setDoesNotThrow();
  return function;
}

}  // namespace

GpuFunction::GpuFunction(const options::Target& target, std::string name, size_t arguments, int lanes,
                         bool wide_indices)
    : target_(target),
      name_(std::move(name)),
      module_("", context_),
      function_(NewEntry(module_, name_, arguments)),
      code_(*function_, lanes, wide_indices, target.sm) {
  for (llvm::Argument& argument : function_->args()) addresses_.push_back(&argument);
}

absl::StatusOr<artifact::GpuKernel> GpuFunction::Finish(int64_t blocks, int64_t threads) {
  function_->addFnAttr("nvvm.reqntid", Cat(threads));
  code_.ir.CreateRetVoid();
  HF_ASSIGN_OR_RETURN(const std::string ptx, GenerateMachineCode(module_, target_));
  HF_ASSIGN_OR_RETURN(std::string cubin, AssemblePtx(UnpackAdditions(ptx), target_.sm));
  return artifact::GpuKernel{.cubin = std::move(cubin), .entry = name_, .blocks = blocks, .threads = threads};
}

Index ReadRegister(CodeBuilder& code, llvm::Intrinsic::ID intrinsic, int64_t size) {
  return code.Variable(code.ir.CreateZExt(code.ir.CreateIntrinsic(intrinsic, {}), code.index_type()), {0, size - 1});
}

llvm::GlobalVariable* AddSharedMemory(CodeBuilder& code, llvm::Type* type) {
  return new llvm::GlobalVariable(code.module(), type, false, llvm::GlobalValue::InternalLinkage,
                                  llvm::UndefValue::get(type), Cat("shared", code.module().global_size()), nullptr,
                                  llvm::GlobalValue::NotThreadLocal, kSharedMemory);
}

void AddBarrier(CodeBuilder& code) {
  code.ir.CreateIntrinsic(llvm::Intrinsic::nvvm_barrier_cta_sync_aligned_all, {code.ir.getInt32(0)});
}

void EmitInOneBlock(CodeBuilder& code, FusionEmitter& emitter, const IterationSpace& space, int64_t threads,
                    int64_t max_team) {
  Grid grid(code, emitter, space, threads, max_team);
  code.Each(grid.blocks(), [&](const Index& block) { grid.Emit(block); });
}

absl::StatusOr<artifact::GpuKernel> CompileGpuKernel(const Computation& body, const options::Target& target,
                                                     const KernelOptions& options) {
  IterationSpace space = AnalyzeIterationSpace(body, /*has_atomics=*/true);
  PlanShortDim(body, space);
  if (space.atomic) space.run = std::gcd(space.run, MaxAtomicLanes(body, target.sm));
  if (TransposeTiles::Suit(body, space)) {
    const TransposeShape shape = FindTransposes(body, space).shape;
    space.run = std::gcd(space.run, std::gcd(shape.rows, shape.columns));
  }
  GpuFunction function(target, KernelName(body), body.parameters.size() + body.results.size(),
                       ChooseLanes(body, space, options.max_lanes), space.wide_indices);
  const Launch launch = EmitGrid(function.code(), body, space, function.addresses(), options.block_threads);
  if (launch.blocks > INT32_MAX)
    return Unsupported("an array of ", space.count, " elements is too large for one GPU kernel");
  return function.Finish(launch.blocks, launch.threads);
}

}  // namespace hlofarm::backends
